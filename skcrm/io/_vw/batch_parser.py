"""The features of many VW lines at once, with no Python loop over their words.

This takes only the common forms: bare names and ``name:number``. A line with anything
else is left to `parse_features`, which defines the format and words the errors.
"""

from contextlib import suppress

import numpy as np

from skcrm._base.typing import Array
from skcrm.io._vw.hashing import MAX_VALUE, Features

_BAR, _COLON, _NEWLINE = b"|:\n"
_IS_SEPARATOR = bytes(code in b" \t\n\r\v\f|:" for code in range(256))
_MAX_NAME = 200
# So few digits are exact in a float, and one division then rounds as `float` does.
_MAX_DIGITS = 15
_POWERS = np.array([float(10**n) for n in range(_MAX_DIGITS + 1)])


def parse_batch(bodies: list[bytes], n_bits: int) -> list[Features | None]:
    """Return each line's features, or None for a line that is not of a common form.

    A body is what follows a line's first bar, without the line end.
    """
    text = b"|" + b"\n|".join(bodies) + b"\n"
    marks = np.frombuffer(text.translate(_IS_SEPARATOR), dtype=bool).nonzero()[0]
    text += bytes(_MAX_DIGITS + 1)  # Room to read past the last word.
    # A word, perhaps an empty one, lies between each separator and the next.
    separators = np.frombuffer(text, dtype=np.uint8).take(marks)
    before, after = separators[:-1], separators[1:]
    starts, lengths = marks[:-1] + 1, np.diff(marks) - 1
    is_namespace, is_value, has_value = (
        before == _BAR,
        before == _COLON,
        after == _COLON,
    )
    is_odd = has_value & (is_namespace | is_value | (lengths == 0))
    is_odd |= lengths > _MAX_NAME
    lengths[is_odd] = 0

    groups = is_namespace.nonzero()[0]
    names = (~(is_namespace | is_value) & (lengths > 0)).nonzero()[0]
    seeds = _murmur(text, starts[groups], lengths[groups], np.zeros(len(groups), "u4"))
    seeds = seeds.repeat(np.diff(names.searchsorted(groups), append=len(names)))
    codes = _murmur(text, starts.take(names), lengths.take(names), seeds)
    columns = np.abs(codes.view(np.int32)) & ((1 << n_bits) - 1)

    values = np.ones(len(names))
    valued = has_value.take(names).nonzero()[0]
    words = names.take(valued) + 1
    values[valued] = numbers = _numbers(text, starts.take(words), lengths.take(words))
    is_odd[words[~(np.abs(numbers) <= MAX_VALUE)]] = True

    line_ends = (separators == _NEWLINE).nonzero()[0]
    ends = names.searchsorted(line_ends).tolist()
    features: list[Features | None] = [
        (columns[start:end], values[start:end])
        for start, end in zip([0, *ends], ends, strict=False)
    ]
    for line in line_ends.searchsorted(is_odd.nonzero()[0]).tolist():
        features[line] = None
    return features


def _murmur(text: bytes, starts: Array, lengths: Array, seeds: Array) -> Array:
    """Return `sklearn.utils.murmurhash3_32` of each word, four bytes at a step."""
    blocks = np.ndarray(len(text) - 3, dtype="<u4", buffer=text, strides=1)
    codes = seeds.copy()
    done = 0
    active = (lengths >= 4).nonzero()[0]
    while active.size:
        mixed = codes.take(active) ^ _scramble(blocks[starts.take(active) + done])
        codes[active] = _rotate(mixed, 13) * np.uint32(5) + np.uint32(0xE6546B64)
        done += 4
        active = active[lengths.take(active) >= done + 4]
    sizes = lengths.astype(np.uint32)
    tail_mask = (np.uint32(1) << ((sizes & 3) << 3)) - np.uint32(1)
    codes ^= _scramble(blocks[starts + (lengths & ~3)] & tail_mask) ^ sizes
    codes = (codes ^ (codes >> 16)) * np.uint32(0x85EBCA6B)
    codes = (codes ^ (codes >> 13)) * np.uint32(0xC2B2AE35)
    return codes ^ (codes >> 16)


def _scramble(blocks: Array) -> Array:
    return _rotate(blocks * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)


def _rotate(codes: Array, bits: int) -> Array:
    return (codes << bits) | (codes >> (32 - bits))


def _numbers(text: bytes, starts: Array, lengths: Array) -> Array:
    """Return each word as a number, or as NaN if it is none."""
    characters = np.frombuffer(text, dtype=np.uint8)
    is_negative = characters.take(starts) == ord("-")
    firsts = starts + is_negative
    sizes = (lengths - is_negative).astype(np.uint8)
    is_short = sizes <= _MAX_DIGITS
    sizes *= is_short
    digits = np.zeros(len(starts))
    n_digits, n_points, n_decimals = np.zeros((3, len(starts)), dtype=np.uint8)
    for place in range(sizes.max(initial=0)):
        character = characters[place:].take(firsts) * (sizes > place)
        digit = character - np.uint8(ord("0"))
        is_digit = (digit < 10).view(np.uint8)
        digits *= is_digit * np.uint8(9) + np.uint8(1)
        digits += digit * is_digit
        n_digits += is_digit
        n_decimals += is_digit & n_points
        n_points += (character == ord(".")).view(np.uint8)
    values = digits / _POWERS.take(n_decimals) * (1 - 2 * is_negative.view(np.int8))
    is_plain = (n_digits > 0) & (n_points <= 1) & (n_digits + n_points == sizes)
    if (rest := (~is_plain).nonzero()[0]).size:
        values[rest] = _other_numbers(text, starts[rest], lengths[rest])
    return values


def _other_numbers(text: bytes, starts: Array, lengths: Array) -> list[float]:
    """Read numbers with an exponent or with many digits, one by one."""
    spans = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
    words = [text[start:end] for start, end in spans]
    # Python alone reads 1_000 as a number.
    if b"_" not in b"".join(words):
        with suppress(ValueError):
            return list(map(float, words))
    return [np.nan] * len(words)
