"""A log in several files: finding them, and making their columns agree."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from skcrm._base.text_files import name_of
from skcrm.io._table import cells as _cells
from skcrm.io._table.arrow import pa
from skcrm.io._table.decimal_mark import (
    check_borrowed_mark,
    doubtful_cells,
    mark_of_file,
    swap_marks,
)
from skcrm.io._table.header import UNNAMED, list_columns, matches
from skcrm.io._table.sheet import PANDAS_INDEX, Sheet

# Markers, checksums, lock files and notes that programs leave beside the data.
_NOT_DATA = re.compile(r"[_.~][^=]*|readme.*|thumbs\.db|desktop\.ini", re.I)
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def names_files(source: Any) -> bool:
    """Tell a path, or a collection of paths, from other sources such as open files."""
    is_list = isinstance(source, Sequence | Iterator) and not hasattr(source, "read")
    return is_list or _is_path(source)


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def find_files(source: Any) -> dict[str, dict[str, Any]]:
    """Return each file of a path or of several, with its partition columns' values."""
    found: dict[str, dict[str, str]] = {}
    seen = set()
    for name in map(name_of, [source] if _is_path(source) else source):
        path = Path(name).expanduser()
        for file, keys in _walk(path, {}) if path.is_dir() else [(name, {})]:
            if (real := os.path.realpath(file)) in seen:
                raise ValueError(f"{file} would be read twice. Name each file once.")
            seen.add(real)
            found[file] = keys
    if not found:
        raise ValueError(f"{source} holds no files. Pass the files of a log.")
    return _type_partitions(found)


def _walk(folder: Path, keys: dict[str, str]) -> Iterator[tuple[str, dict[str, str]]]:
    if (folder / "_delta_log").exists():
        raise ValueError(
            f"{folder} is a Delta table, whose files include deleted rows. Export it "
            "to Parquet, or read it into a data frame."
        )
    for path in sorted(folder.iterdir(), key=_natural_order):
        if _NOT_DATA.fullmatch(path.name):
            continue
        key, is_partition, value = map(unquote, path.name.partition("="))
        if path.is_dir():
            yield from _walk(path, keys | {key: value} if is_partition else keys)
        else:
            yield str(path), keys


def _natural_order(path: Path) -> list[Any]:
    """Put ``day=2`` before ``day=10``."""
    pieces = re.split(r"([0-9]+)", path.name)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)]


def _type_partitions(found: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Give each partition column one type: integers, other numbers, or text."""
    for key in {key for keys in found.values() for key in keys}:
        owners = [keys for keys in found.values() if key in keys]
        values = _cells.tidy(pa.array([o[key].replace(_NO_VALUE, "") for o in owners]))
        is_number = _cells.read_plain_numbers(values) is not None
        if is_number and not _cells.holds_codes(values):
            is_whole = not _cells.has(values, r"[^-\d]").any()
            values = values.cast("int64" if is_whole else "float64")
        for keys, value in zip(owners, values, strict=True):
            keys[key] = value
    return found


def add_partitions(sheet: Sheet, keys: dict[str, Any]) -> Sheet:
    """Return a sheet with a column for each ``key=value`` folder above its file."""
    added = {
        key: pa.repeat(value.cast(pa.string()) if sheet.is_text else value, len(sheet))
        for key, value in keys.items()
        if not matches(key, sheet.names)
    }
    whole = sheet.with_columns([*sheet.pairs(), *added.items()])
    whole.fields = sheet.fields and [*sheet.fields, *added]
    return whole


def align(files: Iterable[Iterable[Sheet]], wanted: Sequence[str]) -> Iterator[Sheet]:
    """Yield all files' rows with the first one's names and decimal mark."""
    first = lender = mark = None
    doubts: list[Sheet] = []
    for sheets in files:
        for number, sheet in enumerate(filter(len, sheets)):
            first = first or sheet
            if number == 0:
                _compare_columns(sheet, first)
                own_mark = mark_of_file(sheet, wanted)
                if own_mark is None:
                    doubts += doubtful_cells(sheet)
                elif mark is None:
                    lender, mark = sheet, own_mark
                while lender and mark and doubts:
                    check_borrowed_mark(doubts.pop(), lender, mark)
            names = [_spell_like(first, name) for name in sheet.names]
            alike = replace(sheet, names=names)
            yield swap_marks(alike, own_mark) if own_mark not in (None, mark) else alike


def _spell_like(first: Sheet, name: str) -> str:
    return next((first.names[i] for i in matches(name, first.names)), name)


def _compare_columns(sheet: Sheet, first: Sheet) -> None:
    if sheet.fields is None or first.fields is None:  # JSON may leave keys out.
        return
    for one, other in (sheet, first), (first, sheet):
        own = (n for n in one.fields or () if not n.startswith((UNNAMED, PANDAS_INDEX)))
        if extra := [name for name in own if not matches(name, other.fields or ())]:
            raise ValueError(
                f"The files' columns differ: {one.source} has {list_columns(extra)}, "
                f"which {other.source} lacks. Give all files the same columns."
            )
