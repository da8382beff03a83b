"""Which actions a log offered, and how often it took each."""

from typing import Any, NamedTuple

import numpy as np

from skcrm._base.typing import Array
from skcrm._data import Candidates
from skcrm._data.checks import check_actions
from skcrm._spaces import Multiclass, Ragged


class ActionCounts(NamedTuple):
    """The distinct actions, numbered, and the choices to report on."""

    names: list[Any]
    codes: Array
    #: The mass of the rows in which each action was on offer.
    offered: Array
    #: Whether `names` is known not to be a lucky sample of the possible actions.
    is_complete: bool
    #: How often each action was taken, or each label set and left unset.
    counts: dict[Any, int]


def count_actions(X: Any, actions: Array, mass: Array, classes: Any) -> ActionCounts:
    """Tabulate checked actions. `classes` may name some that were never taken."""
    if classes is not None and (actions.ndim == 2 or isinstance(X, Candidates)):
        raise ValueError(
            "classes is only for a vector of actions. Leave it out: labels and "
            "Candidates already say which actions exist."
        )
    if actions.ndim == 2:
        return _count_label_sets(actions != 0, mass)
    if isinstance(X, Candidates):
        space = Ragged.of(X)
        names, slots = np.unique(space.positions, return_inverse=True)
        codes = slots[space.starts + space.encode(actions)]
        offered = np.bincount(slots, mass[space.rows])
    else:
        known = actions if classes is None else check_actions(classes, name="classes")
        names = np.asarray(np.unique(known))
        unknown = Multiclass(names).unknown(actions).tolist()
        if unknown:
            raise ValueError(
                f"The log has the action {unknown[0]!r}, which classes lacks. Add it."
            )
        codes = Multiclass(names).encode(actions)
        offered = np.full(len(names), mass.sum())
    taken = np.bincount(codes, minlength=len(names)).tolist()
    counts = dict(zip(names.tolist(), taken, strict=True))
    return ActionCounts(names.tolist(), codes, offered, True, counts)


def _count_label_sets(is_set: Array, mass: Array) -> ActionCounts:
    sets, codes = np.unique(is_set, axis=0, return_inverse=True)
    names = [np.flatnonzero(labels).tolist() for labels in sets]
    counts = {}
    for label, count in enumerate(is_set.sum(axis=0).tolist()):
        counts[f"label {label} set"] = count
        counts[f"label {label} unset"] = len(is_set) - count
    offered = np.full(len(sets), mass.sum())
    is_complete = len(sets) == 2 ** is_set.shape[1]
    return ActionCounts(names, codes.ravel(), offered, is_complete, counts)
