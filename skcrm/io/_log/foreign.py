"""Logs for judging what ``skcrm learn`` did not make: classifiers, and decisions."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._base.wording import argument
from skcrm._data.candidates import features_of, starts_of, with_features
from skcrm.io._faults import show
from skcrm.io._log.later import describe_counts, respell_actions
from skcrm.io._log.log import Log
from skcrm.io._log.options import ROLES, Options
from skcrm.io._log.tables import read_new_table
from skcrm.io._table import cells as _cells
from skcrm.io._table.header import list_columns
from skcrm.io._table.table_reader import TableReader


def read_table_for(model: Any, source: Any, options: Options) -> Log:
    """Read a table into the columns that a classifier was fitted to."""
    names = list(getattr(model, "feature_names_in_", ()))
    if names and not options.features:
        options = replace(options, features=names, exclude=None)
    log = read_new_table(source, options, as_stored=True)
    frame = features_of(log.X)
    if frame.shape[1] != getattr(model, "n_features_in_", frame.shape[1]):
        raise ValueError(
            f"The model takes {model.n_features_in_} features, but the log gives "
            f"{frame.shape[1]}: {list_columns(list(frame))}. Name them in the model's "
            f"order with {argument('features')}."
        )
    if names:  # The table may write them in another letter case.
        is_shuffled = set(names) == set(frame)
        frame = frame[names] if is_shuffled else frame.set_axis(names, axis=1)
    log.X = with_features(log.X, frame if names else frame.to_numpy())
    return log


def read_decisions(log: Log, name: str) -> Array:
    """Return the actions in another column of a table, read as the logged ones are.

    The log gets a note of those that it never took.
    """
    if log.cells is None:
        raise ValueError("Only a table can have a column of decisions.")
    recipe, sheet = log.recipe, log.cells.sheet
    if recipe.get("position"):
        return _ranked_positions(log, name)
    if recipe.get("decision"):
        return _marked_positions(log, name)
    if len(recipe["action"]) > 1:
        raise ValueError(f"One column, {show(name)}, cannot hold a set of labels.")
    learned = Options(**{role: recipe.get(role) for role in ROLES})
    logged = np.unique(log.feedback.actions)
    reader = TableReader(
        replace(learned, action=[name], propensity=1.0).roles(),
        features=[],
        is_text={name: recipe["action_is_text"]},
        decimal=recipe["decimal"],
        categories={name: logged},
        remedy=f"Write the decisions like the actions in {show(recipe['action'][0])}.",
    )
    feedback: Any = reader.read(sheet)[1]
    if not learned.has_named_actions:
        return feedback.actions
    actions = respell_actions(feedback, logged).actions
    known = set(logged.tolist())
    if unknown := Counter(str(a) for a in actions.tolist() if a not in known):
        log.notes.append(
            f"Column {show(name)} has actions that the log never took, in "
            f"{describe_counts(unknown)}. If they are its own under other names, "
            "rename them."
        )
    return actions


def _marked_positions(log: Log, name: str) -> Array:
    cells: Any = log.cells
    marks = _cells.read_numbers(cells.stacked(name), ".", yes_no=True)
    is_marked, starts = marks.values == 1, starts_of(cells.counts)
    is_other = marks.is_bad | (np.abs(marks.values) > 0) & ~is_marked
    is_bad = np.add.reduceat(is_marked + 2 * is_other, starts) != 1
    if is_bad.any():
        problem = "must be 1 in one of this decision's rows, and 0 in the others."
        cells.sheet.refuse(cells.order[starts[is_bad.argmax()]], name, f"it {problem}")
    return np.flatnonzero(is_marked) - starts


def _ranked_positions(log: Log, name: str) -> Array:
    """Return the lists whose slots, from 1, stand in a column of a long table."""
    roles, sheet = Options(decision=log.recipe["decision"]).roles(), log.cells.sheet
    reader = TableReader(roles, features=[], is_text={}, decimal=log.recipe["decimal"])
    reader.read(sheet)
    decisions: Any = reader.decisions
    rows = decisions.shown_rows(reader.columns.numbers(sheet, name, None), name)
    return np.where(rows >= 0, decisions.positions[rows], -1)
