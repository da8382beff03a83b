"""The input of learners that choose among a fixed set of actions, from any table."""

from typing import Any

import numpy as np

from skcrm._data import Feedback, chunks
from skcrm._data.checks import check_same_length, check_sample_weight
from skcrm._data.indexing import count_rows
from skcrm._estimators.common.inputs import check_targets
from skcrm._learners.class_log import ClassLog
from skcrm._spaces import ActionSpace, infer_space

# These learners hold several tables of rows by actions.
_MOST_ACTIONS = 1000


def refuse_many_actions(estimator: Any, space: ActionSpace) -> None:
    """Refuse more actions than a model of each one's loss can serve."""
    if (n_actions := len(space.single_actions)) > _MOST_ACTIONS:
        raise ValueError(
            f"{type(estimator).__name__} takes at most {_MOST_ACTIONS:,} actions; got "
            f"{n_actions:,}. Merge the rare ones, describe them by features with "
            "Candidates, or use NormPOEMClassifier."
        )


def check_class_log(
    estimator: Any, X: Any, y: Any, sample_weight: Any, groups: Any
) -> ClassLog:
    """Check all but the contexts' values, and leave out the rows of weight 0."""
    chunks.refuse_lazy(X, "X")
    chunks.refuse_lazy(getattr(y, "losses", y), "The feedback")
    X = X if hasattr(X, "shape") or isinstance(X, list) else np.asarray(X)
    y = check_targets(estimator, X, y)
    space = infer_space(X, y)
    if len(y) and not space.single_actions:
        raise ValueError(
            f"{type(estimator).__name__} needs one action per row from a fixed set, "
            f"but the actions are of the kind {space.name!r}. Use another learner."
        )
    refuse_many_actions(estimator, space)
    if sample_weight is not None:
        sample_weight = check_sample_weight(sample_weight, len(y))
    if groups is not None:
        groups = np.unique(np.ravel(groups).astype(str), return_inverse=True)[1]
        check_same_length(X=count_rows(X), groups=len(groups))
    log = ClassLog(X, y, space, sample_weight, groups)
    if not log.masses.any():
        raise ValueError(
            "There is no row to learn from: the log is empty, or every weight is zero."
        )
    if not log.masses.all():
        log = log.take(np.flatnonzero(log.masses))
        log = log._replace(space=infer_space(log.X, log.y))
    if len(log.space.classes) < 2 and isinstance(y, Feedback):
        raise ValueError(
            "Only one action (one class) was ever logged, so there is nothing to "
            "compare it with. Log with exploration."
        )
    return log
