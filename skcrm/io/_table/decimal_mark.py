"""A table's decimal mark: which cells show it, and which it leaves in doubt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skcrm._base.wording import argument
from skcrm.io._faults import show
from skcrm.io._table import cells as _cells
from skcrm.io._table.arrow import pa, pc
from skcrm.io._table.header import matches
from skcrm.io._table.sheet import Sheet

# 1,234 and 1.234 are numbers with either decimal mark, but not the same ones.
_AMBIGUOUS = r"^[^\d.,]*[1-9]\d{{0,2}}[{marks}]\d{{3}}[^\d.,eE]*$"
_SAMPLE = 1000


@dataclass
class DecimalMark:
    """What is known of one table's mark. `mark` is None until given or shown."""

    mark: str | None
    #: The mark of the log that a model learned from. It can only raise doubt.
    earlier: str | None = None
    #: The column that showed a comma, if its "1,2" may as well be a list.
    shown_by: str | None = None

    def look_at(self, sheet: Sheet, position: int, *, is_number: bool) -> None:
        """Take the mark from a column of text. `is_number` if it must hold numbers."""
        name = sheet.names[position]
        if self.mark is not None or name in sheet.pointed:
            return
        mark = shown_mark(_cells.tidy(sheet.columns[position]))
        if is_number or mark != ",":
            self.mark = mark
        elif sheet.fields or not sheet.pointed:  # Beside JSON's own, "1,2" is text.
            self.mark, self.shown_by = mark, name

    def of(self, sheet: Sheet, position: int) -> str:
        """Return the mark with which to read a column."""
        return "." if sheet.names[position] in sheet.pointed else self.mark or "."

    def refuse_doubt(self, sheet: Sheet, position: int, cells: Any) -> None:
        """Refuse a number that the other mark might rightly read otherwise."""
        name = sheet.names[position]
        if name in sheet.pointed:
            return
        if self.mark is None:
            # Elsewhere, a lone point is a decimal point.
            marks = ".," if sheet.separator == ";" or self.earlier == "," else ","
            cause = "no other cell tells"
            if self.earlier == ",":
                cause += ", though the model's log had decimal commas"
        elif self.shown_by and sheet.separator == "," and shown_mark(cells) != ",":
            marks = "."
            cause = (
                f"the commas in column {show(self.shown_by)} may not be decimal ones"
            )
        else:
            return
        is_doubtful = _cells.has(cells, _AMBIGUOUS.format(marks=marks))
        if is_doubtful.any():
            row = int(is_doubtful.argmax())
            point, comma = (argument("decimal", f'"{mark}"') for mark in ".,")
            sheet.refuse(
                row,
                name,
                f"{show(cells[row].as_py())} may have decimals or thousands, and "
                f"{cause}. Pass {point} or {comma}.",
            )

    def describe(self, sheet: Sheet, position: int) -> str:
        """Say what a column's cells should be, for a message."""
        if self.of(sheet, position) == ",":
            origin = f" (as in column {show(self.shown_by)})" if self.shown_by else ""
            return f"a number with a decimal comma{origin}"
        return "a number with a decimal point" if self.mark else "a number"


def mark_of_file(sheet: Sheet, wanted: Sequence[str]) -> str | None:
    """Return the mark that a file's first rows show, in a wanted column if possible."""
    if sheet.pointed or not sheet.is_text:
        return "."
    named = [position for name in wanted for position in matches(name, sheet.names)]
    for position in dict.fromkeys([*named, *range(len(sheet.names))]):
        mark = shown_mark(_cells.tidy(sheet.columns[position]))
        # Between commas, a feature's "1,2" may be a list.
        if mark == "." or (mark and (position in named or sheet.separator != ",")):
            return mark
    return None


def doubtful_cells(sheet: Sheet) -> Iterator[Sheet]:
    """Yield each column's first cell like 1.234, as a sheet of its own."""
    for name, column in sheet.pairs():
        cells = _cells.tidy(column)
        rows = np.flatnonzero(_cells.has(cells, _AMBIGUOUS.format(marks=".,")))
        if len(rows):
            yield sheet.with_columns([(name, cells)])[rows[:1]]


def check_borrowed_mark(cell: Sheet, lender: Sheet, mark: str) -> None:
    """Refuse to read a doubtful cell by the mark of another program's file."""
    usual = "," if cell.separator == ";" else "."
    if mark != usual and cell.separator != lender.separator:
        cell.refuse(
            0,
            cell.names[0],
            f"{show(cell.columns[0][0].as_py())} may have decimals or thousands, and "
            f"{lender.source} is saved in another way. Save the files alike.",
        )


def swap_marks(sheet: Sheet, mark: Any) -> Sheet:
    """Return a sheet whose numbers have the other mark than `mark`."""
    columns = []
    for cells in map(_cells.tidy, sheet.columns):
        is_number = ~_cells.read_numbers(cells, mark).is_bad & _cells.has(cells, r"\d")
        swapped = cells
        for old, new in (".", "\0"), (",", "."), ("\0", ","):
            swapped = pc.replace_substring(swapped, old, new)
        columns.append(pc.if_else(pa.array(is_number), swapped, cells))
    return replace(sheet, columns=columns, is_text=True, pointed=set())


def shown_mark(cells: Any) -> str | None:
    """Return the mark that fits a column better, if one does."""
    cells = cells.drop_null()
    marked = cells.filter(_cells.has(cells, r"\d[.,]|[.,]\d"))[:_SAMPLE]
    point, comma = (_cells.read_numbers(marked, mark).is_bad.sum() for mark in ".,")
    if point == comma or 2 * min(point, comma) >= len(marked):
        return None
    return "." if point < comma else ","
