"""From a table's columns to feedback. The one place that tells its kind."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data import ContinuousFeedback, Feedback, RankingFeedback
from skcrm._data.checks import MAX_PROPENSITY, propensity_remedy
from skcrm.io._table.column_reader import ColumnReader
from skcrm.io._table.long_table import Decisions
from skcrm.io._table.roles import Roles
from skcrm.io._table.sheet import Sheet

_FILL_OR_REMOVE = "Fill it in, or remove the row."
_FILL_OUTCOMES = (
    "If such gaps mean that nothing happened, as after a left join, fill them with 0. "
    "Dropping their rows would bias every estimate."
)


class FeedbackReader:
    """Reads the columns that `roles` name."""

    def __init__(self, roles: Roles, columns: ColumnReader) -> None:
        self.roles = roles
        self.columns = columns

    def read(self, sheet: Sheet, decisions: Decisions | None) -> Feedback | None:
        """Return a sheet's feedback, or None if it holds contexts alone."""
        if not self.roles.outcome:
            return None
        if decisions is not None:
            read = self._slates if self.roles.position else self._chosen_candidates
            return read(sheet, decisions)
        if self.roles.is_continuous:
            return self._amounts(sheet)
        return self._actions(sheet)

    def _actions(self, sheet: Sheet) -> Feedback:
        # The propensity goes first, since it gives away a row of totals.
        propensities = self._propensities(sheet, self.roles.propensity)
        losses = self._losses(sheet)
        name, *others = self.roles.actions
        if others:
            actions = np.column_stack([self._label(sheet, n) for n in (name, *others)])
        else:
            actions = self.columns.action(sheet, name)
        if isinstance(propensities, Mapping) and not others:
            propensities = _spell_like(actions, propensities)
        return Feedback(actions, losses, propensities)

    def _chosen_candidates(self, sheet: Sheet, decisions: Decisions) -> Feedback:
        (name,) = self.roles.actions
        rows = decisions.chosen_rows(self._label(sheet, name) == 1, name)
        chosen = self._numbers_of(sheet)[rows]
        propensities = self._propensities(chosen, self.roles.propensity)
        return Feedback(decisions.positions[rows], self._losses(chosen), propensities)

    def _slates(self, sheet: Sheet, decisions: Decisions) -> Feedback:
        name = str(self.roles.position)
        rows = decisions.shown_rows(self.columns.numbers(sheet, name, None), name)
        is_filled = rows >= 0
        shown = self._numbers_of(sheet)[rows[is_filled]]

        def by_slot(values: Any) -> Array | None:
            if values is None:
                return None
            table = np.full(rows.shape, np.nan)
            table[is_filled] = values
            return table

        return RankingFeedback(
            np.where(is_filled, decisions.positions[rows], -1),
            by_slot(self._losses(shown)),
            by_slot(self._propensities(shown, self.roles.propensity)),
            marginals=by_slot(self._propensities(shown, self.roles.marginal)),
        )

    def _amounts(self, sheet: Sheet) -> Feedback:
        densities = name = self.roles.propensity
        if isinstance(name, str):
            densities = self.columns.numbers(sheet, name, _FILL_OR_REMOVE)
            for row in np.flatnonzero(densities <= 0):
                problem = f"a density must be positive; got {densities[row]:g}."
                sheet.refuse(row, name, f"{problem} Log it with more digits.")
        amounts = self.columns.numbers(sheet, self.roles.actions[0], _FILL_OR_REMOVE)
        return ContinuousFeedback(amounts, self._losses(sheet), densities)

    def _numbers_of(self, sheet: Sheet) -> Sheet:
        positions = map(sheet.find, self.roles.numbers)
        return sheet.with_columns((sheet.names[i], sheet.columns[i]) for i in positions)

    def _losses(self, sheet: Sheet) -> Array:
        outcomes = self.columns.numbers(sheet, self.roles.outcome, _FILL_OUTCOMES)
        # Subtracting from 0 keeps a reward of 0 from becoming -0.
        return 0.0 - outcomes if self.roles.is_reward else outcomes

    def _propensities(self, sheet: Sheet, name: Any) -> Any:
        if not isinstance(name, str):
            return name
        values = self.columns.numbers(sheet, name, _FILL_OR_REMOVE)
        for row in np.flatnonzero((values <= 0) | (values > MAX_PROPENSITY)):
            remedy = propensity_remedy(values[row])
            is_last = 0 < row == len(values) - 1 and not self.roles.decision
            if is_last and values[row] > 1:
                remedy = "If this last row holds totals, remove it."
            problem = f"a propensity must be in (0, 1]; got {values[row]:g}."
            sheet.refuse(row, name, f"{problem} {remedy}")
        return values

    def _label(self, sheet: Sheet, name: str) -> Array:
        # In a long table, the rows that were not chosen may be left blank.
        if_empty = None if self.roles.decision else "Write 0 or 1."
        values = np.nan_to_num(self.columns.numbers(sheet, name, if_empty))
        for row in np.flatnonzero((values != 0) & (values != 1)):
            remedy = "For one action among several, name a single column."
            if self.roles.decision:
                remedy = "Name the column that marks each decision's chosen row."
            problem = f"a label must be 0 or 1; got {values[row]:g}."
            sheet.refuse(row, name, f"{problem} {remedy}")
        return values.astype(np.int64)


def _spell_like(actions: Array, by_action: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return a mapping whose key 0.1 is the file's "0,10", and True its "TRUE"."""
    written = set(actions.tolist())
    spellings = {_value_of(action): action for action in written - set(by_action)}
    return {
        key if key in written else spellings.get(_value_of(key), key): chance
        for key, chance in by_action.items()
    }


def _value_of(action: Any) -> Any:
    text = str(action)
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(text.lower(), text)
