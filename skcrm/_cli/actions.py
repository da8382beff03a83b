"""A later log's actions, in terms of those that a model knows."""

import warnings
from collections import Counter
from typing import Any

import numpy as np

from skcrm._base.extras import import_extra
from skcrm._base.typing import Array
from skcrm._cli.output import list_commonest
from skcrm._data import Candidates, Feedback
from skcrm.io._table import cells as _cells


def respell_actions(feedback: Feedback, classes: Array) -> Feedback:
    """Spell actions as the model does, if all of its own are distinct numbers.

    Saving a table again turns 0.10 into 0.1, and 0 into 0.0.
    """
    if feedback.actions.dtype.kind != "O":
        return feedback
    values = _values(classes)
    known = dict(zip(values.tolist(), classes.tolist(), strict=True))
    # Beyond 2**53, different ids may share a float.
    if len(known) < len(classes) or not (np.abs(values) < 2**53).all():
        return feedback
    spellings, codes = np.unique(feedback.actions, return_inverse=True)
    for i, value in enumerate(_values(spellings).tolist()):
        if spellings[i] not in classes:
            spellings[i] = known.get(value, spellings[i])
    return Feedback(spellings[codes], feedback.losses, feedback.propensities)


def report_unknown(X: Any, actions: Array, classes: Array) -> dict[str, int]:
    """Warn of the logged actions that the model lacks, and return their counts."""
    if actions.ndim == 2 or isinstance(X, Candidates):
        return {}
    known = set(classes.tolist())
    counts = Counter(str(action) for action in actions.tolist() if action not in known)
    if counts:
        warnings.warn(
            f"The log has actions that the model does not know, in {counts.total():,} "
            f"of the rows: {list_commonest(counts)}. It never takes them. If they are "
            "its own under other names, rename them in the log.",
            stacklevel=2,
        )
    return dict(counts)


def _values(texts: Array) -> Array:
    """Return the numbers that texts stand for, with NaN for the others."""
    cells = _cells.tidy(import_extra("pyarrow", "io").array(texts))
    readings = (_cells.read_numbers(cells, mark) for mark in ".,")
    return min(readings, key=lambda numbers: numbers.is_bad.sum()).values
