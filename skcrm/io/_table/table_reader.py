"""Logs with a column for each field: CSV, Parquet, JSON Lines and data frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skcrm._base.extras import import_extra
from skcrm._base.parameters import check_number, check_option
from skcrm._base.typing import Array
from skcrm._base.wording import argument
from skcrm._data import Feedback
from skcrm._data.checks import propensity_remedy
from skcrm.io._table import cells as _cells
from skcrm.io._table.arrow import pa, pd
from skcrm.io._table.column_reader import ColumnReader, holds_numbers
from skcrm.io._table.decimal_mark import DecimalMark
from skcrm.io._table.header import UNNAMED, find_column, matches
from skcrm.io._table.roles import Roles, as_names
from skcrm.io._table.sheet import Sheet
from skcrm.io._table.sources import read_sheets

_PANDAS_INDEX = "__index_level_"


def read_table(
    source: Any,
    *,
    action: str | Sequence[str] | None,
    propensity: str | None,
    loss: str | None = None,
    reward: str | None = None,
    features: Sequence[str] | None = None,
    categorical: Sequence[str] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    chunk_size: int | None = None,
) -> Any:
    """Read a log from a table. It needs the extra ``io``.

    The format, compression, separator and header are told from the content. Column
    names match in any letter case.

    Parameters
    ----------
    source : str, path-like, pandas DataFrame or polars DataFrame
        A CSV, TSV, Parquet or JSON Lines file, compressed or not, or a frame.
    action : str, list of str or None
        The column of actions, or the 0/1 columns of a multilabel action. To read
        contexts alone, for prediction, pass None here and as `propensity`.
    propensity : str or None
        The column with the probability of the logged action.
    loss, reward : str, default=None
        The column of outcomes: exactly one of the two. A reward is negated.
    features : list of str, default=None
        The columns of `X`, in order. By default all the others.
    categorical : list of str, default=None
        Columns to read as text even if they look like numbers.
    decimal : {".", ","}, default=None
        The decimal mark. By default the cells tell, and doubt is an error.
    encoding : str, default=None
        Needed only if a file is not in UTF-8, UTF-16 or Windows-1252.
    chunk_size : int, default=None
        If given, return an iterator of ``(X, feedback)``, with this many rows each.
        The first chunk settles the columns, and which of them hold text.

    Returns
    -------
    X : pandas DataFrame
        Numbers and text, with NaN at gaps. Parquet files and frames keep their types.
    feedback : Feedback or None
        Actions are integers if all are written as such, and otherwise text. Those that
        a Parquet file or a frame stores as booleans stay so.

    Examples
    --------
    >>> import pandas as pd
    >>> from skcrm.io import read_table
    >>> log = pd.DataFrame({"age": [31], "sent": ["sms"], "sale": [5], "p": ["25%"]})
    >>> X, feedback = read_table(log, action="sent", reward="sale", propensity="p")
    >>> list(X), feedback.losses, feedback.propensities
    (['age'], array([-5.]), array([0.25]))
    """
    check_number("chunk_size", chunk_size, 1, integer=True, options=[None])
    reader = TableReader(
        Roles.of(action, propensity, loss, reward),
        features=None if features is None else as_names(features),
        is_text=dict.fromkeys(as_names(categorical), True),
        decimal=decimal,
    )
    wanted = [*reader.roles.names, *(reader.features or ())]
    sheets = read_sheets(
        source, wanted, encoding, chunk_size, keep_empty=action is None
    )
    pairs = map(reader.read, sheets)
    return pairs if chunk_size else next(pairs)


class TableReader:
    """Reads one table, and remembers what its first rows have shown.

    `is_text` gives the kind of the columns that it names. For a table that a model will
    read, `earlier_decimal` is the mark of its training log, and `remedy` the advice for
    a word in a column of numbers.
    """

    def __init__(
        self,
        roles: Roles,
        *,
        features: list[str] | None,
        is_text: dict[str, bool],
        decimal: str | None,
        earlier_decimal: str | None = None,
        remedy: str | None = None,
    ) -> None:
        check_option("decimal", decimal, (None, ".", ","))
        import_extra("pandas", "io")
        self.roles = roles
        self.features = features
        self._declared = is_text
        self.columns = ColumnReader(DecimalMark(decimal, earlier_decimal), remedy)
        self._first_features: list[str] | None = None

    @property
    def is_text(self) -> dict[str, bool]:
        """Which of the columns read so far hold text."""
        return self.columns.is_text

    @property
    def decimal_mark(self) -> str | None:
        """The mark that was given or that the cells have shown."""
        return self.columns.decimal.mark

    def read(self, sheet: Sheet) -> tuple[Any, Feedback | None]:
        """Return the next rows as `X` and feedback."""
        fields = [find_column(n, sheet.names, sheet.source) for n in self.roles.names]
        features = self._find_features(sheet, fields)
        used = [*zip(self.roles.names, fields, strict=True), *features.items()]
        _refuse_double_use([position for _, position in used], sheet)
        if self._first_features is None:
            self._first_features = list(features)
            names = {position: name for name, position in used}
            for name, is_text in self._declared.items():
                position = find_column(name, sheet.names, sheet.source)
                self.columns.is_text[names.get(position, name)] = is_text
        for name, position in used:
            is_number = position in fields[:2] or self._declared.get(name) is False
            may_tell = is_number or self._may_hold_numbers(sheet, name)
            is_action = position in fields[2:]
            if may_tell and not (is_action or holds_numbers(sheet.columns[position])):
                self.columns.decimal.look_at(sheet, position, is_number=is_number)
        feedback = self._feedback(sheet, *fields) if fields else None
        X = pd.DataFrame(
            {n: self.columns.feature(sheet, i, n) for n, i in features.items()},
            index=pd.RangeIndex(len(sheet)),
        )
        if sheet.index is not None:
            X.index = sheet.index
        return X, feedback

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
        return {name: find_column(name, sheet.names, sheet.source) for name in names}

    def _feedback(
        self, sheet: Sheet, propensity: int, outcome: int, *actions: int
    ) -> Feedback:
        propensities = self.columns.outcome(sheet, propensity)
        is_valid = (propensities > 0) & (propensities <= 1)
        if not is_valid.all():
            row = int(is_valid.argmin())
            problem = f"a propensity must be in (0, 1]; got {propensities[row]:g}."
            remedy = propensity_remedy(propensities[row])
            if row > 0 and row == len(is_valid) - 1 and propensities[row] > 1:
                remedy = "If this last row holds totals, remove it."
            sheet.refuse(row, sheet.names[propensity], f"{problem} {remedy}")
        outcomes = self.columns.outcome(sheet, outcome)
        if len(actions) == 1:
            chosen = self.columns.action(sheet, actions[0], self.roles.actions[0])
        else:
            chosen = np.column_stack([self._label(sheet, i) for i in actions])
        # Subtracting from 0 keeps a reward of 0 from becoming -0.
        losses = 0.0 - outcomes if self.roles.is_reward else outcomes
        return Feedback(chosen, losses, propensities)

    def _label(self, sheet: Sheet, position: int) -> Array:
        values = self.columns.outcome(sheet, position)
        is_valid = (values == 0) | (values == 1)
        if not is_valid.all():
            row = int(is_valid.argmin())
            sheet.refuse(
                row,
                sheet.names[position],
                f"a label must be 0 or 1; got {values[row]:g}. For one action among "
                "several, name a single column.",
            )
        return values.astype(np.int64)


def is_padding(sheet: Sheet, position: int) -> bool:
    """Tell a column that only the layout made: an empty margin, or a stored index."""
    name, column = sheet.names[position], sheet.columns[position]
    if name.startswith(UNNAMED) and sheet.is_text:
        return _cells.tidy(column).null_count == len(column)
    return name.startswith(_PANDAS_INDEX)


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
