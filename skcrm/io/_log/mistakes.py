"""Signs that a table is not what its options say."""

import numpy as np

from skcrm._base.typing import Array
from skcrm._base.wording import argument
from skcrm.io._faults import show
from skcrm.io._log.decision_cells import DecisionCells, codes_of
from skcrm.io._log.features import is_id_name, spell
from skcrm.io._table import cells as _cells
from skcrm.io._table.column_reader import holds_numbers
from skcrm.io._table.roles import Roles
from skcrm.io._table.sheet import Sheet

MAX_ACTIONS = 5_000
_MANY_ACTIONS = 100
_MANY_AMOUNTS = 20
_FEW_DECISIONS = 10
_REPEATED_SHARE = 0.1
# A few decisions may have shown nothing. The other unchosen rows lost to a chosen one.
_RIVAL_SHARE = 0.9


def check_action_count(sheet: Sheet, name: str) -> None:
    """Refuse a column of amounts or ids as the action, before any long work."""
    column = sheet.columns[sheet.find(name)]
    values = _cells.tidy(column).unique().drop_null()
    n_values, where = len(values), f"{sheet.source}, column {show(name)}"
    rarely_repeat = n_values > len(sheet) / 2
    is_fraction = 2 * _cells.has(values, r"^-?\d*[.,]\d*[1-9]\d*$").sum() > n_values
    if_meant = f"If each is an action, name the column in {argument('categorical')}."
    if n_values > (_MANY_AMOUNTS if rarely_repeat else _MANY_ACTIONS) and is_fraction:
        raise ValueError(
            f"{where} has {n_values:,} different amounts. For a dose or a price, pass "
            f"{argument('continuous')} with the densities, or round it to a few levels."
            f" {if_meant}"
        )
    if n_values > (_MANY_ACTIONS if rarely_repeat else MAX_ACTIONS):
        raise ValueError(
            f"{where} has {n_values:,} different actions in {len(sheet):,} rows. Most "
            f"must repeat, and the limit is {MAX_ACTIONS:,}. Is it an id? For amounts, "
            f"pass {argument('continuous')}. For many items, log a row for each "
            f"candidate and pass {argument('decision')}. {if_meant}"
        )


def describe_long_table(sheet: Sheet, roles: Roles) -> str | None:
    """Say so if the action marks one row of each decision, which was not declared."""
    if len(roles.actions) != 1:
        return None
    action, outcome = (
        _cells.tidy(sheet.columns[sheet.find(name)])
        for name in (roles.actions[0], roles.outcome)
    )
    if len(action.unique()) > 3:
        return None
    is_chosen = _cells.has(action, r"(?i)^(1([.,]0+)?|t|true|y|yes)$")
    n_chosen = is_chosen.sum()
    if not _FEW_DECISIONS <= n_chosen < len(sheet):
        return None
    outcomes = codes_of(outcome)
    for name, column in zip(sheet.names, sheet.columns, strict=True):
        if holds_numbers(column) and not 1 <= len(column.unique()) / n_chosen <= 2:
            continue  # Writing numbers as text is the slow part.
        codes = codes_of(_cells.as_text(column))
        if codes.min() >= 0 and _marks_one_each(codes, is_chosen, outcomes):
            return (
                f"No value of {show(name)} has more than one row with "
                f"{show(roles.actions[0])} set, so these rows look like the candidates "
                f"of one decision. Pass {argument('decision', name)}."
            )
    return None


def describe_repeated_ids(cells: DecisionCells, roles: Roles) -> list[str]:
    """Return a note if an id repeats over decisions, whose outcomes may be alike."""
    repeated, taken = {}, spell(roles.names, cells.sheet)
    for name in filter(is_id_name, cells.sheet.names):
        if name in taken or cells.sheet.names.count(name) > 1:
            continue
        codes = codes_of(cells.first(name)[0])
        n_ids, n_filled = codes.max() + 1, np.count_nonzero(codes >= 0)
        is_repeated = _FEW_DECISIONS <= n_ids <= (1 - _REPEATED_SHARE) * n_filled
        if is_repeated and cells.is_shared(name):
            repeated[name] = f"{show(name)} has {n_ids:,} values in {n_filled:,} rows"
    if not repeated:
        return []
    remedies = " or ".join(argument("group", name) for name in repeated)
    return [
        f"{', and '.join(repeated.values())}. The intervals take all rows to be "
        "independent, and are too narrow if rows with one id are alike. Pass "
        f"{remedies}."
    ]


def _marks_one_each(codes: Array, is_chosen: Array, outcomes: Array) -> bool:
    n_chosen = np.bincount(codes, weights=is_chosen)
    is_rival = ~is_chosen & (n_chosen[codes] == 1)
    if n_chosen.max() > 1 or is_rival.sum() < _RIVAL_SHARE * (~is_chosen).sum():
        return False
    # In matched pairs, by contrast, the untreated have outcomes of their own.
    chosen = np.empty(len(n_chosen), dtype=outcomes.dtype)
    chosen[codes[is_chosen]] = outcomes[is_chosen]
    own = outcomes[is_rival]
    return bool(np.ptp(own) == 0 or (own == chosen[codes[is_rival]]).all())
