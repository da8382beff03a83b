"""Every kind of table as a stream of sheets: named Arrow columns, not yet read."""

import csv
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NoReturn

import numpy as np

from skcrm._base.extras import import_extra
from skcrm.io._faults import LineError, show
from skcrm.io._header import HEAD_LINES, Header, find_header
from skcrm.io._json import make_decoder, parse_object
from skcrm.io._nested import flatten_columns
from skcrm.io._text import Lines, clean, name_of, open_bytes, read_lines

# Rows become compact Arrow arrays in batches, so that few Python strings are alive.
_BATCH = 512
_FRAME = "The data frame"


@dataclass
class Sheet:
    """Some rows of a table. `places` are their lines in a text file, else rows."""

    source: str
    names: list[str]
    columns: Sequence[Any]
    places: Any
    is_text: bool = False
    separator: str | None = None
    #: A pandas frame's own rows, whose types and index are kept.
    frame: Any = field(default=None, repr=False)
    #: The columns that hold JSON's own fractions, whose mark is always a point.
    pointed: set[str] = field(default_factory=set)

    def refuse(self, row: int, name: str, problem: str) -> NoReturn:
        """Raise an error about one cell."""
        place = f"{'line' if self.is_text else 'row'} {self.places[row]}"
        raise ValueError(f"{self.source}, {place}, column {show(name)}: {problem}")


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
    is_empty = True
    for sheet in _from_source(source, wanted, encoding, size, keep_empty):
        is_empty = False
        yield sheet
    if is_empty:
        name = _FRAME if hasattr(source, "columns") else name_of(source)
        raise ValueError(f"{name} has no rows. A table needs a header and rows.")


def _from_source(
    source: Any,
    wanted: Sequence[str],
    encoding: str | None,
    size: int | None,
    keep_empty: bool,
) -> Iterator[Sheet]:
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        yield from _from_pandas(source, size)
    elif hasattr(source, "to_arrow") and hasattr(source, "columns"):
        table = source.to_arrow()
        yield from _from_arrow(table.to_batches(), _FRAME, size)
    elif not isinstance(source, str | os.PathLike):
        raise ValueError(
            "source must be the path of a file, or a pandas or polars DataFrame; got "
            f"{type(source).__name__}."
        )
    else:
        name = name_of(source)
        with open_bytes(source) as stream:
            if stream.peek(5)[:5] == b"PAR1\x15":
                yield from _from_parquet(stream, name, size)
            else:
                lines = _cleaned(read_lines(stream, name, encoding), name)
                yield from _from_text(lines, name, wanted, size, keep_empty)


def _from_pandas(frame: Any, size: int | None) -> Iterator[Sheet]:
    names = [str(name) for name in frame.columns]
    step = size or max(len(frame), 1)
    for start in range(0, len(frame), step):
        part = frame.iloc[start : start + step]
        columns = [part.iloc[:, i] for i in range(len(names))]
        places = range(start, start + len(part))
        yield Sheet(_FRAME, names, columns, places, frame=part)


def _from_parquet(stream: Any, name: str, size: int | None) -> Iterator[Sheet]:
    pa, parquet = import_extra("pyarrow", "io"), import_extra("pyarrow.parquet", "io")
    try:
        batches = parquet.ParquetFile(stream).iter_batches(size or 65_536)
        for sheet in _from_arrow(batches, name, size):
            flat = list(flatten_columns(zip(sheet.names, sheet.columns, strict=True)))
            sheet.names = [key for key, _ in flat]
            sheet.columns = [column for _, column in flat]
            yield sheet
    except pa.ArrowException as error:
        raise ValueError(
            f"{name} is damaged or cut short ({error}). Copy or export it again."
        ) from error


def _from_arrow(batches: Iterable[Any], name: str, size: int | None) -> Iterator[Sheet]:
    pa = import_extra("pyarrow", "io")
    start = 0
    waiting: list[Any] = []
    n_waiting = 0
    for batch in chain(batches, [None]):
        if batch is not None:
            waiting.append(batch)
            n_waiting += len(batch)
        while n_waiting and (batch is None or (size and n_waiting >= size)):
            table = pa.Table.from_batches(waiting)
            part = table.slice(0, size)
            places = range(start, start + len(part))
            yield Sheet(name, part.column_names, part.columns, places)
            waiting = table.slice(len(part)).to_batches()
            start, n_waiting = start + len(part), n_waiting - len(part)


def _cleaned(lines: Lines, name: str) -> Iterator[str]:
    for number, line in lines:
        try:
            yield clean(line)
        except LineError as error:
            remedy = "If it is a table in another encoding, name that with encoding=."
            raise ValueError(f"{name}, line {number}: {error} {remedy}") from None


def _from_text(
    lines: Iterator[str],
    name: str,
    wanted: Sequence[str],
    size: int | None,
    keep_empty: bool,
) -> Iterator[Sheet]:
    head = list(islice(lines, HEAD_LINES))
    if is_json(head):
        pointed: set[str] = set()
        rows = _json_rows(chain(head, lines), name, pointed)
        while sheet := _json_sheet(islice(rows, size), name):
            sheet.pointed = set(map(_whole_characters, pointed))
            yield sheet
    elif header := find_header(head, wanted, name):
        cells = _csv_rows(
            chain(head[header.n_lines :], lines), header, name, keep_empty
        )
        while sheet := _csv_sheet(islice(cells, size), header, name):
            yield sheet


def is_json(head: Iterable[str]) -> bool:
    """Tell from a file's first lines whether it holds JSON objects."""
    starts = (line.strip() for line in head)
    kept = [line for line in starts if line and not line.startswith(("//", "#", "```"))]
    return bool(re.match(r'\[?\s*\{\s*("|\}|$)', "".join(kept[:2])))


def _csv_rows(
    lines: Iterator[str], header: Header, name: str, keep_empty: bool
) -> Iterator[tuple[int, list[str]]]:
    # The standard parser, as pandas pads a short row in silence, and neither it nor
    # pyarrow tells a row's line.
    stray = re.compile(f'("[^"]*+")( +(?={re.escape(header.separator)}|$))?')
    lines = (stray.sub(r"\1", line) if '" ' in line else line for line in lines)
    reader = csv.reader(
        lines, delimiter=header.separator, skipinitialspace=True, strict=True
    )
    width, number = len(header.names), header.n_lines + 1
    # A lone column's gap may be a blank line, but those that end the file are not.
    blanks: deque[int] = deque()
    try:
        for cells in reader:
            is_empty = not (cells and cells[0].strip()) and not "".join(cells).strip()
            is_row = not is_empty or (keep_empty and len(cells) >= width)
            if keep_empty and width == 1 and not cells:
                blanks.append(number)
            elif is_row and cells != header.names:  # Joined files repeat their header.
                while blanks:
                    yield blanks.popleft(), [""]
                if len(cells) != width:
                    cells = _fit(cells, header, f"{name}, line {number}")
                yield number, cells
            number = header.n_lines + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{name}, line {number}: {error}. Is a quote left open? Put a cell that "
            "holds quotes in quotes, and double those inside it."
        ) from None


def _fit(cells: list[str], header: Header, place: str) -> list[str]:
    width = len(header.names)
    if len(cells) > width and not "".join(cells[width:]).strip():
        return cells[:width]
    remedy = (
        "Remove the line if it is a note or is cut short"
        if len(cells) < width
        else f"Name every column, and quote cells that hold {header.separator!r}"
    )
    raise ValueError(
        f"{place}: the header (line {header.n_lines}) has {width} cells, but this row "
        f"has {len(cells)}: {show(header.separator.join(cells))}. {remedy}."
    )


def _csv_sheet(
    rows: Iterator[tuple[int, list[str]]], header: Header, name: str
) -> Sheet | None:
    pa = import_extra("pyarrow", "io")
    places, batches = [], []
    while batch := list(islice(rows, _BATCH)):
        numbers, cells = zip(*batch, strict=True)
        places.append(np.array(numbers))
        batches.append([pa.array(c, pa.string()) for c in zip(*cells, strict=True)])
    if not places:
        return None
    columns = [pa.chunked_array(parts) for parts in zip(*batches, strict=True)]
    lines = np.concatenate(places)
    return Sheet(name, header.names, columns, lines, True, header.separator)


def _json_rows(
    lines: Iterable[str], name: str, pointed: set[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    # Numbers stay as written, like the cells of a CSV. As bytes, they differ from text.
    decoder = make_decoder(str.encode)
    for number, line in enumerate(lines, start=1):
        if line.strip():
            cells: dict[str, str] = {}
            try:
                _flatten(parse_object(line, decoder), "", cells, pointed)
            except LineError as error:
                raise ValueError(f"{name}, line {number}: {error}") from None
            yield number, cells


def _flatten(
    pairs: Iterable[Any], prefix: str, cells: dict[str, str], pointed: set[str]
) -> None:
    for key, value in pairs:
        name = f"{prefix}{key}"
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
            cells[name] = value if value.isascii() else _whole_characters(value)
        else:
            cells[name] = {None: "", True: "true", False: "false"}[value]


def _whole_characters(text: str) -> str:
    # A logger that cuts text short can leave half of an emoji's escape behind.
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def _json_sheet(rows: Iterator[tuple[int, dict[str, str]]], name: str) -> Sheet | None:
    pa = import_extra("pyarrow", "io")
    places: list[int] = []
    tables = []
    while batch := list(islice(rows, _BATCH)):
        numbers, records = zip(*batch, strict=True)
        places += numbers
        keys = dict.fromkeys(chain.from_iterable(records))
        if not keys:  # Arrow would lose the count of rows.
            raise ValueError(f"{name}, line {numbers[0]}: the object has no values.")
        columns = [pa.array([r.get(k) for r in records], pa.string()) for k in keys]
        tables.append(pa.table(columns, names=list(map(_whole_characters, keys))))
    if not places:
        return None
    table = pa.concat_tables(tables, promote_options="default")
    return Sheet(name, table.column_names, table.columns, places, is_text=True)
