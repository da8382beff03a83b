"""Excel workbooks: the worksheet that holds the log, as columns of text."""

import datetime
import io
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np

from skcrm._base.extras import import_extra
from skcrm._base.text_files import reporting_damage
from skcrm.io._faults import show
from skcrm.io._table.arrow import pa
from skcrm.io._table.cells import tidy
from skcrm.io._table.decimal_mark import shown_mark
from skcrm.io._table.delimited import drop_filler_rows
from skcrm.io._table.header import (
    HEAD_LINES,
    Header,
    choose_header,
    count_found,
    header_rows,
    list_columns,
)
from skcrm.io._table.sheet import Sheet

_Rows: TypeAlias = list[list[Any]]


def read_workbook(
    stream: Any, name: str, wanted: Sequence[str], keep_empty: bool
) -> Iterator[Sheet]:
    """Yield the rows of the one worksheet that has the wanted columns."""
    remedy = "Save the sheet as CSV, or as .xlsx again."
    with reporting_damage(name, remedy), warnings.catch_warnings():
        # These are about styles and other parts that hold no values.
        warnings.filterwarnings("ignore", module="openpyxl")
        content = io.BytesIO(stream.read())
        with closing(_load(content, read_only=True)) as book:
            heads = {page.title: _head(page) for page in book.worksheets}
            if (title := _choose_worksheet(heads, wanted, name)) is None:
                return
            source = f"{name}, sheet {show(title)}"
            rows = _read_values(book[title], content, source)
    head = header_rows(_as_texts(rows[:HEAD_LINES]), "\t")
    sheet = _to_sheet(rows, choose_header([head], wanted, source), source)
    yield drop_filler_rows(sheet, keep_empty)


def _load(content: Any, **options: bool) -> Any:
    return import_extra("openpyxl", "io").load_workbook(content, **options)


def _head(page: Any) -> list[Header]:
    page.reset_dimensions()  # Some programs write wrong ones.
    rows = page.iter_rows(max_row=HEAD_LINES, values_only=True)
    return header_rows(_as_texts(rows), "\t")


def _choose_worksheet(
    heads: dict[str, list[Header]], wanted: Sequence[str], name: str
) -> str | None:
    def fit(rows: list[Header]) -> tuple[int, bool]:
        n_found = max(count_found(wanted, row) for row in rows)
        is_table = sum(sum(map(bool, row.names)) > 1 for row in rows) > 1
        return n_found, is_table

    fits = {title: fit(rows) for title, rows in heads.items() if rows}
    best = [title for title in fits if fits[title] == max(fits.values())]
    # Where no worksheet has a wanted column, the error about that says more.
    if len(best) > 1 and (fits[best[0]][0] or not wanted):
        raise ValueError(
            f"{name} has several sheets that may be the log: {list_columns(best)}. "
            "Save the one to read as a file of its own."
        )
    return best[0] if best else None


def _read_values(page: Any, content: Any, source: str) -> _Rows:
    """Return the cells as Excel shows them: results for formulas, and merged cells."""
    rows, formulas = [], []
    for i, cells in enumerate(page.iter_rows()):
        rows.append([cell.value for cell in cells])
        formulas += [(i, j) for j, cell in enumerate(cells) if cell.data_type == "f"]
    if formulas:
        with closing(_load(content, read_only=True, data_only=True)) as book:
            book[page.title].reset_dimensions()
            rows = list(map(list, book[page.title].values))
        is_blank = all(rows[i][j] is None for i, j in formulas)
        # A result of "" looks like none, but its cell has this type.
        if is_blank and not _contains(content, b't="str"'):
            raise ValueError(
                f"{source}, row {formulas[0][0] + 1} has a formula whose result was "
                "not saved. Open the workbook in a spreadsheet program, and save it."
            )
    # Only the slow mode knows of merged cells. Titles span columns; values span rows.
    if _contains(content, b"mergeCell "):
        for span in _load(content)[page.title].merged_cells.ranges:
            top, column = span.min_row - 1, span.min_col - 1
            for row in rows[top : span.max_row]:
                row += [None] * (column + 1 - len(row))
                row[column] = rows[top][column]
    while rows and all(cell is None for cell in rows[-1]):  # Only formatted.
        rows.pop()
    return rows


def _contains(content: Any, text: bytes) -> bool:
    with zipfile.ZipFile(content) as archive:
        parts = (part for part in archive.namelist() if "worksheets/" in part)
        return any(text in archive.read(part) for part in parts)


def _to_sheet(rows: _Rows, header: Header, source: str) -> Sheet:
    body, names = rows[header.n_lines :], header.names
    places = header.n_lines + 1 + np.arange(len(body))
    for place, row in zip(places, body, strict=True):
        if beside := [cell for cell in row[len(names) :] if _as_text(cell).strip()]:
            raise ValueError(
                f"{source}, row {place}: {show(beside[0])} stands beyond the header "
                f"(row {header.n_lines}). Name its column, or remove it."
            )
    columns, pointed = [], set()
    for name, *stored in zip_longest(names, *(row[: len(names)] for row in body)):
        cells = [
            c.total_seconds() if isinstance(c, datetime.timedelta) else c
            for c in stored
        ]
        # Numbers take the mark of those that are stored as text beside them.
        typed = pa.array([cell for cell in cells if isinstance(cell, str)], pa.string())
        mark = shown_mark(tidy(typed)) or "."
        texts = [_as_text(cell, mark) for cell in cells]
        if mark == "." and any(isinstance(cell, float) and cell % 1 for cell in cells):
            pointed.add(name)
        moments = [cell for cell in cells if isinstance(cell, datetime.datetime)]
        if moments and all(moment.time() == datetime.time() for moment in moments):
            texts = [text.removesuffix(" 00:00:00") for text in texts]
        columns.append(pa.array([text or None for text in texts], pa.large_string()))
    return Sheet(
        source, names, columns, places, is_text=True, pointed=pointed, fields=names
    )


def _as_texts(rows: Any) -> Iterator[tuple[int, list[str]]]:
    return enumerate((list(map(_as_text, row)) for row in rows), start=1)


def _as_text(cell: Any, mark: str = ".") -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", mark)
    return "" if cell is None else str(cell)
