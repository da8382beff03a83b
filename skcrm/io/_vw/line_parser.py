"""One line of Vowpal Wabbit's text format.

Lines are bytes, because only ASCII white space separates their words.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from skcrm.io._faults import LineError, show
from skcrm.io._vw.collector import Label, make_label
from skcrm.io._vw.hashing import Features, hash_features

_UNDERSCORE = ord("_")
_LONE_LABEL = re.compile(rb"(\d{1,9}):(-?\d++\.?\d*+):(\d++\.?\d*+) ")
_STARTS_AS_NUMBER = re.compile(rb"[+-]?\.?\d")
_LOOKS_LIKE_LABEL = re.compile(rb"shared|\d+:[^:]*:[01]?(\.\d*)?([eE]-\d+)?")


class Head(NamedTuple):
    """What stands before the first bar."""

    is_shared: bool
    actions: list[int]
    label: Label | None


def parse_head(text: bytes, bar: bytes) -> Head:
    """Return the actions that a line names, and the label of the logged one.

    `text` is what stands before the first `bar`, which is empty if there is none.
    """
    if lone := _LONE_LABEL.fullmatch(text):  # Most lines: spare them the rest.
        action = int(lone[1])
        return Head(False, [action], make_label(action, float(lone[2]), float(lone[3])))
    words = text.split()
    if words and (words[-1].startswith(b"'") or (bar and not text[-1:].isspace())):
        tag = words.pop()
        if _LOOKS_LIKE_LABEL.fullmatch(tag) and not any(b":" in w for w in words):
            raise LineError(
                "label touches the bar",
                f"that makes {show(tag)} a tag. Put a space before the bar.",
            )
    if b"\t" in text:
        _refuse_tab(text, words)
    if words == [b"shared"]:
        return Head(True, [], None)
    actions, label, has_cost = [], None, False
    for word in words:
        action, numbers = _parse_entry(word, words)
        actions.append(action)
        has_cost = has_cost or bool(numbers)
        if len(numbers) == 2:
            if label is not None:
                raise LineError("two labels", "only one action may have a probability.")
            label = make_label(action, *numbers)
    if has_cost and label is None:
        raise LineError(
            "no probability",
            f"got {show(text.strip())}. Write action:cost:probability.",
        )
    return Head(False, actions, label)


def parse_features(body: bytes, n_bits: int) -> Features:
    """Return the features that follow the first bar."""
    return hash_features(_name_features(body), n_bits)


def _name_features(body: bytes) -> Iterator[tuple[bytes, bytes, float]]:
    for group in body.split(b"|"):
        words, namespace, scale, position = group.split(), b"", 1.0, 0
        if words and not group[:1].isspace():
            namespace, colon, text = words[0].partition(b":")
            scale = _parse_scale(text, words[0]) if colon else 1.0
            del words[0]
        for word in words:
            name, colon, text = word.partition(b":")
            number = _as_number(text) if colon else 1.0
            if number is None:
                yield namespace, _name_text_feature(name, text), 1.0
            elif name:
                yield namespace, name, scale * number
            else:
                yield namespace, b"%d" % position, scale * number
                position += 1


def _refuse_tab(head: bytes, words: list[bytes]) -> None:
    """Allow a tab only after a whole label, since VW drops what stands before one."""
    before = head.partition(b"\t")[0].split()
    is_label = any(word == b"shared" or b":" in word for word in before)
    if before and words and not (is_label and len(before) >= len(words)):
        raise LineError(
            "tab before the bar",
            f"Vowpal Wabbit would drop {show(b' '.join(before))}. Remove it, or "
            "replace the tab with a space.",
        )


def _as_number(text: bytes) -> float | None:
    try:
        # Python alone reads 1_000 as a number.
        return None if _UNDERSCORE in text else float(text)
    except ValueError:
        return None


def _parse_entry(word: bytes, words: list[bytes]) -> tuple[int, list[float]]:
    action, *numbers = word.split(b":")
    try:
        if (
            action.isdigit()
            and len(action) < 16
            and len(numbers) <= 2
            and _UNDERSCORE not in word
        ):
            return int(action), list(map(float, numbers))
    except ValueError:
        pass
    if b"shared" in words:
        raise LineError("bad label", "the shared line takes no label.")
    raise LineError(
        "bad label",
        f"got {show(word)}. Write action:cost:probability, with a whole number as "
        "the action and a point in decimals.",
    )


def _parse_scale(text: bytes, word: bytes) -> float:
    scale = _as_number(text)
    if scale is None:
        raise LineError(
            "bad namespace",
            f"the scale in {show(word)} is not a number. If this is a feature, put a "
            "space after the bar.",
        )
    return scale


def _name_text_feature(name: bytes, text: bytes) -> bytes:
    if not name or not text or b":" in text or _STARTS_AS_NUMBER.match(text):
        raise LineError(
            "bad feature",
            f"got {show(name + b':' + text)}. Write name:number, with a point in "
            "decimals, or name=text for a category.",
        )
    return name + b"=" + text
