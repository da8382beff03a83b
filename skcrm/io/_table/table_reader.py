"""From sheets to ``(X, feedback)``, alike for all chunks of a table."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from skcrm._base.extras import import_extra
from skcrm._base.parameters import check_option
from skcrm._base.wording import argument
from skcrm._data import Feedback
from skcrm.io._table.arrow import pa, pd
from skcrm.io._table.categories import WholeNumbers
from skcrm.io._table.column_reader import ColumnReader, holds_numbers
from skcrm.io._table.decimal_mark import DecimalMark
from skcrm.io._table.feedback_reader import FeedbackReader
from skcrm.io._table.header import matches
from skcrm.io._table.long_table import Decisions
from skcrm.io._table.roles import Roles
from skcrm.io._table.sheet import Sheet, is_padding
from skcrm.io._table.sources import read_sheets


class TableReader:
    """Reads one table, and remembers what its first rows have shown.

    `is_text` gives the kind of the columns that it names. For a table that a model will
    read, `earlier_decimal` is the mark of its training log, `categories` are the values
    that it knows, `keep_ticks` says that it learned durations in their stored unit, and
    `remedy` is the advice for a word in a column of numbers.
    """

    def __init__(
        self,
        roles: Roles,
        *,
        features: list[str] | None,
        is_text: dict[str, bool],
        decimal: str | None,
        earlier_decimal: str | None = None,
        categories: Mapping[str, Iterable[str]] | None = None,
        keep_ticks: bool = False,
        remedy: str | None = None,
    ) -> None:
        check_option("decimal", decimal, (None, ".", ","))
        import_extra("pandas", "io")
        self.roles = roles
        self.features = features
        self._declared = is_text
        self.columns = ColumnReader(DecimalMark(decimal, earlier_decimal), remedy)
        self._categories = categories or {}
        self._keep_ticks = keep_ticks
        #: For a long table, how the rows that were last read are grouped.
        self.decisions: Decisions | None = None
        self._first_features: list[str] | None = None

    @property
    def is_text(self) -> dict[str, bool]:
        """Which of the columns read so far hold text."""
        return self.columns.is_text

    @property
    def decimal_mark(self) -> str | None:
        """The mark that was given or that the cells have shown."""
        return self.columns.decimal.mark

    def sheets(
        self, source: Any, encoding: str | None, size: int | None
    ) -> Iterator[Sheet]:
        """Yield a source's rows, `size` decisions at a time, to be given to `read`."""
        return read_sheets(
            source,
            [*self.roles.names, *(self.features or ())],
            encoding,
            size,
            keep_empty=not self.roles.outcome,
            decision=self.roles.decision,
            keep_ticks=self._keep_ticks,
        )

    def read(self, sheet: Sheet) -> tuple[Any, Feedback | None]:
        """Return the next rows as `X` and feedback."""
        self.roles = roles = self.roles.settle(sheet.names)
        fields = [sheet.find(name) for name in roles.names]
        features = self._find_features(sheet, fields)
        used = [*zip(roles.names, fields, strict=True), *features.items()]
        _refuse_double_use([position for _, position in used], sheet)
        if self._first_features is None:
            self._first_features = list(features)
            self._declare_kinds(sheet, {position: name for name, position in used})
        self._find_decimal_mark(sheet, features)
        self.decisions = Decisions(sheet, roles.decision) if roles.decision else None
        feedback = FeedbackReader(roles, self.columns).read(sheet, self.decisions)
        X = pd.DataFrame(
            {n: self.columns.feature(sheet, i, n) for n, i in features.items()},
            index=pd.RangeIndex(len(sheet)),
        )
        if sheet.index is not None:
            X.index = sheet.index
        return self.decisions.stack(X) if self.decisions else X, feedback

    def _declare_kinds(self, sheet: Sheet, names: dict[int, str]) -> None:
        for declared, is_text in self._declared.items():
            name = names.get(sheet.find(declared), declared)
            self.columns.is_text[name] = is_text
            if is_text:
                self.columns.declared[name] = WholeNumbers(
                    self._categories.get(name, ())
                )

    def _find_decimal_mark(self, sheet: Sheet, features: dict[str, int]) -> None:
        numbers = {name: sheet.find(name) for name in self.roles.numbers}
        for name, position in (numbers | features).items():
            is_number = name in numbers or self._declared.get(name) is False
            may_tell = is_number or self._may_hold_numbers(sheet, name)
            if may_tell and not holds_numbers(sheet.columns[position]):
                self.columns.decimal.look_at(sheet, position, is_number=is_number)

    def _may_hold_numbers(self, sheet: Sheet, name: str) -> bool:
        return not self.columns.is_text.get(name, not sheet.is_text)

    def _find_features(self, sheet: Sheet, fields: list[int]) -> dict[str, int]:
        names = self.features
        if names is None:
            names = [
                name
                for position, name in enumerate(sheet.names)
                if position not in fields and not is_padding(sheet, position)
            ]
            if self._first_features is not None:
                _refuse_new_columns(names, self._first_features, sheet)
                names = self._first_features
        if self._first_features is not None and sheet.separator is None:
            _add_absent_keys(sheet, names)
        return {name: sheet.find(name) for name in names}


def _add_absent_keys(sheet: Sheet, names: list[str]) -> None:
    """Give empty cells to the keys and list items that no row of this chunk has."""
    absent = [name for name in names if not matches(name, sheet.names)]
    sheet.names = [*sheet.names, *absent]
    empty = pa.nulls(len(sheet), pa.string())
    sheet.columns = [*sheet.columns, *[empty] * len(absent)]


def _refuse_new_columns(names: list[str], known: list[str], sheet: Sheet) -> None:
    for name in sorted(set(names) - set(known)):
        raise ValueError(
            f"{sheet.source} has a column {name!r} that its first chunk lacks. Name "
            f"the columns to read with {argument('features')}, or use larger chunks."
        )


def _refuse_double_use(positions: list[int], sheet: Sheet) -> None:
    values, counts = np.unique(positions, return_counts=True)
    for position in values[counts > 1]:
        raise ValueError(
            f"Column {sheet.names[position]!r} is named twice. The action, the outcome "
            "and the propensity must be different columns, and none is a feature."
        )
