"""Every kind of table as a stream of sheets."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from skcrm._base.text_files import (
    WORKBOOK_START,
    Lines,
    open_bytes,
    read_blocks,
    split_lines,
)
from skcrm._base.wording import argument
from skcrm._data.chunks import refuse_lazy
from skcrm.io._faults import LineError
from skcrm.io._spelling import clean
from skcrm.io._table.arrow_files import ARROW_STARTS, from_arrow, read_arrow_file
from skcrm.io._table.cells import in_seconds
from skcrm.io._table.delimited import read_delimited
from skcrm.io._table.header import HEAD_LINES, find_header
from skcrm.io._table.json_lines import is_json, read_json_lines
from skcrm.io._table.long_table import DecisionStarts
from skcrm.io._table.several_files import add_partitions, align, find_files, names_files
from skcrm.io._table.sheet import Sheet, resize
from skcrm.io._table.workbook import read_workbook

_FRAME = "The data frame"


def read_sheets(
    source: Any,
    wanted: Sequence[str],
    encoding: str | None,
    size: int | None,
    *,
    keep_empty: bool = False,
    decision: str | None = None,
    keep_ticks: bool = False,
) -> Iterator[Sheet]:
    """Yield `size` rows at a time. The `wanted` names help to find the header.

    `keep_empty` is for contexts alone, where a row of empty cells is still a row. With
    the column `decision`, `size` counts decisions, and none is split. Durations become
    seconds, unless `keep_ticks` leaves them in the unit that they are stored in.
    """
    refuse_lazy(source, "source")

    def prepare(sheet: Sheet, keys: dict[str, Any]) -> Sheet:
        if not keep_ticks:
            sheet = sheet.with_columns((n, in_seconds(c)) for n, c in sheet.pairs())
        return add_partitions(sheet, keys)

    sheets: Iterable[Sheet]
    if not names_files(source):
        name, sheets = _FRAME, [prepare(_from_frame(source), {})]
    else:
        paths = find_files(source)
        name = f"{next(iter(paths))}{', like the other files,' * (len(paths) > 1)}"
        keep_empty = keep_empty and not decision
        files = [
            map(
                partial(prepare, keys=keys),
                _from_file(path, wanted, encoding, size, keep_empty),
            )
            for path, keys in paths.items()
        ]
        sheets = align(files, wanted) if len(files) > 1 else files[0]
    sheet = None
    for sheet in resize(sheets, size, DecisionStarts(decision) if decision else None):
        yield sheet
    if sheet is None:
        raise ValueError(f"{name} has no rows. A table needs a header and rows.")


def _from_frame(frame: Any) -> Sheet:
    is_table = hasattr(frame, "columns")
    if is_table and hasattr(frame, "to_arrow") and not hasattr(frame, "iloc"):
        return from_arrow(frame.to_arrow(), _FRAME)
    if not (is_table and hasattr(frame, "iloc")):
        raise ValueError(
            "source must be the path of a file, or a pandas or polars DataFrame, or a "
            f"folder or a list of files; got {type(frame).__name__}."
        )
    names = [str(name) for name in frame.columns]
    columns = [column for _, column in frame.items()]
    return Sheet(_FRAME, names, columns, np.arange(len(frame)), index=frame.index)


def _from_file(
    name: str,
    wanted: Sequence[str],
    encoding: str | None,
    size: int | None,
    keep_empty: bool,
) -> Iterator[Sheet]:
    with open_bytes(name) as stream:
        start = stream.peek(8)
        if start.startswith(ARROW_STARTS):
            yield from read_arrow_file(stream, name)
        elif start.startswith(WORKBOOK_START):
            yield from read_workbook(stream, name, wanted, keep_empty)
        else:
            blocks = _cleaned(read_blocks(stream, name, encoding), name)
            head, blocks = _peek_lines(blocks)
            if is_json(head):
                yield from read_json_lines(split_lines(blocks), name, size)
            elif header := find_header(head, wanted, name):
                yield from read_delimited(blocks, header, name, keep_empty)


def _cleaned(blocks: Lines, name: str) -> Lines:
    for first, block in blocks:
        if "\0" in block or not block.isascii():
            lines = block.split("\n")
            try:
                for i, line in enumerate(lines):
                    lines[i] = clean(line)
            except LineError as error:
                raise ValueError(
                    f"{name}, line {first + i}: {error} If it is a table in another "
                    f"encoding, name that with {argument('encoding')}."
                ) from None
            block = "\n".join(lines)
        yield first, block


def _peek_lines(blocks: Lines) -> tuple[list[str], Lines]:
    """Return the first lines, and the blocks from their start."""
    seen, head = [], []
    for number, block in blocks:
        seen.append((number, block))
        head += [f"{line}\n" for line in block.removesuffix("\n").split("\n")]
        if len(head) >= HEAD_LINES:
            break
    return head[:HEAD_LINES], chain(seen, blocks)
