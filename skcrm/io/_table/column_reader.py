"""Reading a table's columns as numbers or text, alike in all of its chunks."""

from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._base.wording import argument
from skcrm.io._faults import show
from skcrm.io._table import cells as _cells
from skcrm.io._table.arrow import pa, pc
from skcrm.io._table.categories import WholeNumbers, warn_of_lookalikes
from skcrm.io._table.decimal_mark import DecimalMark
from skcrm.io._table.sheet import Sheet

_SAMPLE = 1000
# Among numbered actions, "none" and "-" may well be one more.
_NO_ACTION = r"(?i)^(nan|[\[(<{]?null[\])>}]?|#?n/?a|<na>|\\n|\.)$"


class ColumnReader:
    """Remembers what a table has shown: its decimal mark, and which columns are text.

    `remedy` is the advice for a word in a column of numbers.
    """

    def __init__(self, decimal: DecimalMark, remedy: str | None) -> None:
        self.decimal = decimal
        self.is_text: dict[str, bool] = {}
        #: The columns that were declared to hold categories.
        self.declared: dict[str, WholeNumbers] = {}
        self.remedy = remedy or (
            "Correct it or, if the column holds categories, name it in "
            f"{argument('categorical')}."
        )

    def numbers(self, sheet: Sheet, name: str, if_empty: str | None) -> Array:
        """Return a column of the feedback. With the advice `if_empty`, refuse gaps."""
        position = sheet.find(name)
        column = sheet.columns[position]
        values: Array | None
        if holds_numbers(column):
            values = _as_floats(column)
            is_bad = np.isinf(values)
        elif (values := self._plain_numbers(sheet, position)) is not None:
            is_bad = np.zeros(len(values), dtype=bool)
        else:
            cells = _cells.tidy(column)
            values, is_bad = self._numbers(sheet, position, cells, yes_no=True)
        for row in np.flatnonzero(is_bad | np.isnan(values) if if_empty else is_bad):
            expected = self.decimal.describe(sheet, position)
            remedy = "Correct it." if is_bad[row] else if_empty
            problem = f"{_quote(column, row)} is not {expected}. {remedy}"
            sheet.refuse(row, sheet.names[position], problem)
        return values

    def action(self, sheet: Sheet, name: str) -> Array:
        """Return actions as integers if all are written as such, else as text.

        Truth values stay so, unless they are stored or declared as text.
        """
        stored = sheet.columns[sheet.find(name)]
        cells = _cells.tidy(_cells.without_scale(stored))
        if cells.null_count:
            row = cells.is_null().index(True).as_py()
            sheet.refuse(row, name, "the action is missing. Remove the row.")
        is_text = self.is_text.get(name, _cells.stores_text(stored))
        if not is_text and _cells.has(cells, "(?i)^(true|false)$").all():
            self.is_text[name] = False
            return _cells.has(cells, "(?i)^true$")
        is_whole = _cells.has(cells, _cells.WHOLE)
        if name not in self.is_text:
            is_typed_text = is_text and not sheet.is_text
            if not is_typed_text:
                is_nan = _cells.has(cells, _NO_ACTION)
                if is_whole.any() and is_nan.any() and (is_whole | is_nan).all():
                    self._refuse_cell(sheet, name, cells, is_nan, "a numbered action")
            self.is_text[name] = is_typed_text or not is_whole.all()
            if self.is_text[name]:
                warn_of_lookalikes(sheet.source, name, cells)
        if self.is_text[name]:
            cells = self._in_one_spelling(name, cells)
            return cells.dictionary_encode().to_numpy(zero_copy_only=False)
        if not is_whole.all():
            self._refuse_cell(sheet, name, cells, ~is_whole, "a numbered action")
        digits = pc.replace_substring_regex(cells, r"[.,E].*", "")
        return digits.cast("int64").to_numpy()

    def feature(self, sheet: Sheet, position: int, name: str) -> Any:
        """Return a column's values, with NaN at its gaps."""
        column = sheet.columns[position]
        if not sheet.is_text and name not in self.is_text:
            return _as_stored(column)
        if holds_numbers(column) and not self.is_text[name]:
            values = _as_floats(column)
            if np.isinf(values).any():
                cells = _cells.as_text(column)
                self._refuse_cell(sheet, name, cells, np.isinf(values), "a number")
            return values
        plain = None if self.is_text.get(name) else self._plain_numbers(sheet, position)
        if plain is not None and (
            name in self.is_text or not _cells.holds_codes(column)
        ):
            self.is_text[name] = False
            return plain
        cells = _cells.tidy(column)
        if name not in self.is_text:
            # With either mark, so that numbers in the wrong one are refused.
            marks = self.decimal.of(sheet, position) if sheet.pointed else ".,"
            self.is_text[name] = self._is_mostly_text(cells, marks)
            if self.is_text[name]:
                warn_of_lookalikes(sheet.source, name, cells)
        if self.is_text[name]:
            return _as_series(self._in_one_spelling(name, cells))
        values, is_bad = self._numbers(sheet, position, cells)
        if is_bad.any():
            expected = self.decimal.describe(sheet, position)
            self._refuse_cell(sheet, name, cells, is_bad, expected)
        return values

    def _in_one_spelling(self, name: str, cells: Any) -> Any:
        return self.declared[name].respell(cells) if name in self.declared else cells

    def _is_mostly_text(self, cells: Any, marks: str) -> bool:
        filled = _cells.without_gaps(cells)
        sample = filled[:: max(len(filled) // _SAMPLE, 1)]
        is_bad = [_cells.read_numbers(sample, mark).is_bad for mark in marks]
        if 2 * np.all(is_bad, axis=0).sum() > len(sample):
            return True
        return _cells.holds_codes(filled)

    def _plain_numbers(self, sheet: Sheet, position: int) -> Array | None:
        if not sheet.is_text or self.decimal.of(sheet, position) != ".":
            return None
        values = _cells.read_plain_numbers(sheet.columns[position])
        if values is not None:
            self.decimal.refuse_doubt(sheet, position, sheet.columns[position])
        return values

    def _numbers(
        self, sheet: Sheet, position: int, cells: Any, yes_no: bool = False
    ) -> _cells.Numbers:
        self.decimal.refuse_doubt(sheet, position, cells)
        mark = self.decimal.of(sheet, position)
        return _cells.read_numbers(cells, mark, yes_no=yes_no)

    def _refuse_cell(
        self, sheet: Sheet, name: str, cells: Any, is_bad: Array, expected: str
    ) -> None:
        row = int(is_bad.argmax())
        sheet.refuse(
            row,
            name,
            f"{_quote(cells, row)} is not {expected}, unlike the rest of the column. "
            f"{self.remedy}",
        )


def _quote(column: Any, row: int | np.integer) -> str:
    text = _cells.as_text(column)[row].as_py()
    return show(text) if text and text.strip() else "an empty cell"


def holds_numbers(column: Any) -> bool:
    """Tell whether a column is stored as numbers or truth values."""
    if hasattr(column, "iloc"):
        return column.dtype.kind in "biuf"
    types = pa.types
    kinds = types.is_integer, types.is_floating, types.is_boolean, types.is_decimal
    return any(is_kind(column.type) for is_kind in kinds)


def _as_floats(column: Any) -> Array:
    if hasattr(column, "iloc"):
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    return column.cast("float64", safe=False).to_numpy(zero_copy_only=False)


def _as_stored(column: Any) -> Any:
    if hasattr(column, "iloc"):
        return column.reset_index(drop=True)
    series = _as_series(column)
    # Decimals, and truth values with gaps, would come as Python objects.
    is_boxed = series.dtype == object and holds_numbers(column)
    return _as_floats(column) if is_boxed else series


def _as_series(column: Any) -> Any:
    series = column.to_pandas()
    # scikit-learn takes NaN for a gap, but None for a value.
    return series.mask(series.isna(), np.nan) if series.dtype == object else series
