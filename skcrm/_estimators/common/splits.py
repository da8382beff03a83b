"""From a learner's `cv` and `groups` to splits of the rows that count."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from skcrm._base.parameters import check_number
from skcrm._base.typing import Array
from skcrm._data import Feedback
from skcrm._data.checks import check_same_length
from skcrm._data.folds import Splits, splits_of
from skcrm._optim.block import Block

FEWEST_ROWS = 8


def make_splits(
    cv: Any,
    log: Block,
    feedback: Feedback,
    sample_weight: Any,
    groups: Any,
    rng: np.random.RandomState,
) -> tuple[Splits, Array | None]:
    """Return the splits and the groups of `log`, which lacks the rows of weight 0."""
    if len(log) < FEWEST_ROWS:
        other = "" if log.space.learner else ", or use NormPOEMClassifier"
        raise ValueError(
            f"Cross-validation needs at least {FEWEST_ROWS} rows; got "
            f"n_samples={len(log)}. Log more{other}."
        )
    weights = 1 if sample_weight is None else sample_weight
    counts = np.broadcast_to(np.ravel(weights), len(feedback)) != 0
    if groups is not None:
        groups = np.ravel(groups)
        check_same_length(X=len(counts), groups=len(groups))
    kept_groups = None if groups is None else groups[counts]
    if cv is None or isinstance(cv, Integral):
        check_number("cv", cv, 2, integer=True, options=[None])
        folds = log.folds(int(cv or 5), kept_groups, rng)
        return splits_of(folds), kept_groups
    positions = np.where(counts, np.cumsum(counts) - 1, -1)
    splits = []
    for train, test in check_cv(cv).split(positions, feedback.actions, groups):
        train, test = positions[train], positions[test]
        splits.append((train[train >= 0], test[test >= 0]))
    if not splits or min(len(rows) for split in splits for rows in split) == 0:
        raise ValueError(
            "cv gave no split, or one without training or test rows. Pass a number "
            "of folds, or splits that can be read more than once."
        )
    return splits, kept_groups
