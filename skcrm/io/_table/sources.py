"""Every kind of table as a stream of sheets."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from skcrm._base.extras import import_extra
from skcrm._base.text_files import (
    Lines,
    name_of,
    open_bytes,
    read_blocks,
    reporting_damage,
    split_lines,
)
from skcrm._base.wording import argument
from skcrm.io._faults import LineError
from skcrm.io._spelling import clean
from skcrm.io._table.delimited import read_delimited
from skcrm.io._table.header import HEAD_LINES, find_header
from skcrm.io._table.json_lines import is_json, read_json_lines
from skcrm.io._table.nested import flatten_columns
from skcrm.io._table.sheet import Sheet, resize

_FRAME = "The data frame"


def read_sheets(
    source: Any,
    wanted: Sequence[str],
    encoding: str | None,
    size: int | None,
    *,
    keep_empty: bool = False,
) -> Iterator[Sheet]:
    """Yield `size` rows at a time. The `wanted` names help to find the header.

    `keep_empty` is for contexts alone, where a row of empty cells is still a row.
    """
    if hasattr(source, "columns"):
        name, sheets = _FRAME, _from_frame(source)
    elif isinstance(source, str | os.PathLike):
        name = name_of(source)
        sheets = _from_file(name, wanted, encoding, size, keep_empty)
    else:
        raise ValueError(
            "source must be the path of a file, or a pandas or polars DataFrame; got "
            f"{type(source).__name__}."
        )
    sheet = None
    for sheet in resize(sheets, size):
        yield sheet if name == _FRAME else flatten_columns(sheet)
    if sheet is None:
        raise ValueError(f"{name} has no rows. A table needs a header and rows.")


def _from_frame(frame: Any) -> Iterator[Sheet]:
    if hasattr(frame, "to_arrow"):
        yield from _from_arrow([frame.to_arrow()], _FRAME)
    else:
        names = [str(name) for name in frame.columns]
        columns = [frame.iloc[:, i] for i in range(len(names))]
        yield Sheet(_FRAME, names, columns, np.arange(len(frame)), index=frame.index)


def _from_arrow(batches: Iterable[Any], name: str) -> Iterator[Sheet]:
    start = 0
    for batch in batches:
        places = np.arange(start, start + len(batch))
        yield Sheet(name, batch.column_names, batch.columns, places)
        start += len(batch)


def _from_file(
    name: str,
    wanted: Sequence[str],
    encoding: str | None,
    size: int | None,
    keep_empty: bool,
) -> Iterator[Sheet]:
    with open_bytes(name) as stream:
        if stream.peek(5)[:5] == b"PAR1\x15":
            with reporting_damage(name):
                file = import_extra("pyarrow.parquet", "io").ParquetFile(stream)
                yield from _from_arrow(file.iter_batches(), name)
            return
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
