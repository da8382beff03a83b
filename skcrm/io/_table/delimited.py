"""CSV and its relatives: the rows below a header, as columns of text.

pyarrow parses the cells. Rows are cut here, so that each keeps its line, and so that
an open quote, which pyarrow would let swallow the next rows, is an error.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from skcrm._base.extras import LazyExtra
from skcrm._base.text_files import MAX_LINE_LENGTH, Lines
from skcrm._base.typing import Array
from skcrm.io._faults import show
from skcrm.io._table.arrow import pa, pc
from skcrm.io._table.header import UNNAMED, Header
from skcrm.io._table.sheet import Sheet

csv = LazyExtra("pyarrow.csv", "io")

_QUOTED = r'"(?:[^"]++|"")*+"'


def read_delimited(
    blocks: Lines, header: Header, name: str, keep_empty: bool
) -> Iterator[Sheet]:
    """Yield the rows of each block, but for repeated headers and empty rows."""
    names = header.names
    for rows, lines in _cut_rows(blocks, header, name):
        columns = _parse(rows, lines, header, name)
        sheet = Sheet(
            name, names, columns, lines, "line", True, header.separator, fields=names
        )
        # A blank line is a gap only in a lone column.
        yield drop_filler_rows(sheet, keep_empty, rows if len(names) > 1 else None)


def drop_filler_rows(
    sheet: Sheet, keep_empty: bool, texts: list[str] | None = None
) -> Sheet:
    """Leave out repeated headers and empty rows. Blank `texts` are never kept."""
    titles = ["" if name.startswith(UNNAMED) else name for name in sheet.names]
    empty = _rows_equal_to([""] * len(titles), sheet)
    if keep_empty:
        empty = empty[[texts is not None and not texts[row] for row in empty]]
    dropped = [*empty, *_rows_equal_to(titles, sheet)]
    return sheet[np.delete(np.arange(len(sheet)), dropped)] if dropped else sheet


def _cut_rows(
    blocks: Lines, header: Header, name: str
) -> Iterator[tuple[list[str], Array]]:
    """Yield the text of whole rows, and the line at which each begins."""
    mark = re.escape(header.separator)
    cell = rf'(?:[^"\n]*{mark})?+(?: *+{_QUOTED} *+|(?! *")[^{mark}\n]*+)'
    whole_row = re.compile(rf"({cell}(?:{mark}{cell})*+\n)|(?s:.+)")
    spaced = re.compile(rf"(?<![^{mark}\n]) *+({_QUOTED}) *+")
    line, rest = header.n_lines + 1, ""
    for first, block in blocks:
        if first <= header.n_lines:
            block = "".join(block.split("\n", line - first)[line - first :])
        # Blank lines wait for the next block, as those that end the file are no rows.
        text = rest + block
        if not (body := text.rstrip("\n")):
            rest = text
            continue
        if '"' in body:
            rows = [row[:-1] for row in whole_row.findall(f"{body}\n") if row]
            heights = np.array([row.count("\n") + 1 for row in rows], dtype=int)
            rest = text[sum(map(len, rows)) + len(rows) :]
            if ' "' in body or '" ' in body:
                rows = [spaced.sub(r"\1", row) for row in rows]
        else:
            rows, rest = body.split("\n"), text[len(body) + 1 :]
            heights = np.ones(len(rows), dtype=int)
        if rows:
            yield rows, line + heights.cumsum() - heights
        line += heights.sum()
        if len(rest) > MAX_LINE_LENGTH:
            break
    if rest := rest.strip("\n"):
        raise ValueError(
            f"{name}, line {line}: cannot read {show(rest)}. Is a quote left open? Put "
            "a cell that holds quotes in quotes, and double those inside it."
        )


def _parse(rows: list[str], lines: Array, header: Header, name: str) -> Any:
    """Return the columns of `rows`. Uneven rows are made to fit, in place."""
    uneven: list[Any] = []

    def set_aside(row: Any) -> str:
        uneven.append(row)
        return "skip"

    # pyarrow takes only ASCII, so the unit separator stands in for a mark such as §.
    mark = header.separator if header.separator.isascii() else "\x1f"
    text = ("\n".join(rows) + "\n").replace(header.separator, mark).encode()
    keys = [str(i) for i in range(len(header.names))]
    table = csv.read_csv(
        pa.py_buffer(text),
        csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(text)),
        csv.ParseOptions(
            delimiter=mark,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.large_string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    for row in uneven:
        i = row.number - 1
        rows[i] = _fit(rows[i], row.actual_columns, header, f"{name}, line {lines[i]}")
    if uneven:
        return _parse(rows, lines, header, name)
    if mark == header.separator:
        return table.columns
    return [
        pc.replace_substring(cells, mark, header.separator) for cells in table.columns
    ]


def _fit(text: str, n_cells: int, header: Header, place: str) -> str:
    """Return a row without its empty margin, or refuse it."""
    width, separator = len(header.names), header.separator
    if n_cells > width:
        kept, *margin = text.rsplit(separator, n_cells - width)
        if all(cell.strip() in ("", '""') for cell in margin):
            return kept
        remedy = f"Name every column, and quote cells that hold {separator!r}"
    elif text.replace(separator, "").replace('""', "").strip():
        remedy = "Remove the line if it is a note or is cut short"
    else:
        return ""
    raise ValueError(
        f"{place}: the header (line {header.n_lines}) has {width} cells, but this row "
        f"has {n_cells}: {show(text)}. {remedy}."
    )


def _rows_equal_to(cells: Sequence[str], sheet: Sheet) -> Array:
    rows = np.arange(len(sheet))
    for cell, column in zip(cells, sheet.columns, strict=True):
        column = column if len(rows) == len(sheet) else column.take(rows)
        is_equal = pc.equal(pc.utf8_trim_whitespace(column), cell).fill_null(not cell)
        rows = rows[is_equal.to_numpy(zero_copy_only=False)]
        if not rows.size:
            break
    return rows
