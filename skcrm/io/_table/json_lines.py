"""JSON Lines: an object per line, as columns of text."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from skcrm._base.text_files import Lines
from skcrm.io._faults import LineError, show
from skcrm.io._json import make_decoder, parse_object
from skcrm.io._table.arrow import pa
from skcrm.io._table.sheet import Sheet, refuse_rare_keys

# Rows become compact Arrow arrays in batches, so that few Python strings are alive.
_BATCH = 512


def is_json(head: Iterable[str]) -> bool:
    """Tell from a file's first lines whether it holds JSON objects."""
    starts = (line.strip() for line in head)
    kept = [line for line in starts if line and not line.startswith(("//", "#", "```"))]
    return bool(re.match(r'\[?\s*\{\s*("|\}|$)', "".join(kept[:2])))


def read_json_lines(lines: Lines, name: str, size: int | None) -> Iterator[Sheet]:
    """Yield at most `size` rows at a time, with a column for each of their keys."""
    pointed: set[str] = set()
    rows = _read_objects(lines, name, pointed)
    while batch := list(islice(rows, min(size or _BATCH, _BATCH))):
        numbers, records = zip(*batch, strict=True)
        keys = list(dict.fromkeys(chain.from_iterable(records)))
        if not keys:
            raise ValueError(f"{name}, line {numbers[0]}: the object has no values.")
        columns = [pa.array([r.get(k) for r in records], pa.string()) for k in keys]
        yield Sheet(
            name, keys, columns, np.array(numbers), "line", True, pointed=set(pointed)
        )


def _read_objects(
    lines: Lines, name: str, pointed: set[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    # Numbers stay as written, like the cells of a CSV. As bytes, they differ from text.
    decoder = make_decoder(str.encode)
    keys: set[str] = set()
    widest = 0
    for number, line in lines:
        if line.strip():
            cells: dict[str, str] = {}
            try:
                _flatten(parse_object(line, decoder), "", cells, pointed)
            except LineError as error:
                raise ValueError(f"{name}, line {number}: {error}") from None
            if not keys.issuperset(cells):
                keys.update(cells)
                widest = max(widest, len(cells))
                refuse_rare_keys(len(keys), widest, f"{name}, line {number}")
            yield number, cells


def _flatten(
    pairs: Iterable[Any], prefix: str, cells: dict[str, str], pointed: set[str]
) -> None:
    for key, value in pairs:
        name = _whole_characters(f"{prefix}{key}")
        if isinstance(value, tuple):
            _flatten(value, f"{name}.", cells, pointed)
        elif isinstance(value, list):
            _flatten(enumerate(value), f"{name}.", cells, pointed)
        elif name in cells:
            raise LineError("repeated key", f"{show(name)} must have one value.")
        elif isinstance(value, bytes):
            cells[name] = number = value.decode()
            if "." in number:
                pointed.add(name)
        elif isinstance(value, str):
            cells[name] = _whole_characters(value)
        else:
            cells[name] = {None: "", True: "true", False: "false"}[value]


def _whole_characters(text: str) -> str:
    # A logger that cuts text short can leave half of an emoji's escape behind.
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)
