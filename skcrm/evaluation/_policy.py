"""A policy's probabilities on a log, whether it is a classifier or an array."""

from typing import Any, NamedTuple

import numpy as np

from skcrm._base.typing import Array
from skcrm._data import Candidates
from skcrm._data.chunks import is_chunked
from skcrm._spaces import ActionSpace, Multiclass, Multilabel, Ragged
from skcrm._spaces.policy import policy_distribution


class PolicyOnLog(NamedTuple):
    """``h(a|x)`` of the logged actions and, where known, of all the others."""

    logged: Array
    space: ActionSpace | None = None
    probabilities: Any = None
    #: How many columns the policy has, before unknown actions join its space.
    n_columns: int = 0

    @property
    def names(self) -> list[Any] | None:
        """The actions that its columns stand for; None for labels and candidates."""
        if isinstance(self.space, Multiclass):
            return self.space.classes[: self.n_columns].tolist()
        return None


def is_classifier(policy: Any) -> bool:
    """Tell a model from an array of probabilities."""
    return hasattr(policy, "predict") or hasattr(policy, "predict_proba")


def split_policy(policy: Any) -> tuple[Any, Any]:
    """Return what all rows share (a classifier, column names) and what they do not."""
    if policy is None or is_classifier(policy):
        return policy, None
    table = policy if is_chunked(policy) else np.asarray(policy)
    if table.ndim not in (1, 2) or table.dtype.kind not in "biuf":
        raise ValueError(
            "A policy must be a fitted classifier, a vector with its probability of "
            "each logged action, or a table with a column for each action; got "
            f"{type(policy).__name__} of shape {table.shape} and type {table.dtype}."
        )
    names = np.array(list(policy.columns)) if hasattr(policy, "columns") else None
    return names, table


def policy_on_log(
    rule: Any, table: Array | None, X: Any, actions: Array, greedy: bool, first_row: int
) -> PolicyOnLog:
    """Evaluate the two parts that `split_policy` gave, on one block of rows."""
    if table is None:
        space, probabilities = policy_distribution(
            rule, X, greedy=greedy, actions=actions
        )
        n_columns = len(space.classes)
        if isinstance(space, Multiclass):
            n_columns = min(n_columns, len(getattr(rule, "classes_", space.classes)))
    else:
        table = _check_chances(table, first_row)
        if table.ndim == 1:
            if greedy:
                raise ValueError(
                    "greedy=True needs a classifier, or a table with a column for each "
                    "action. In a vector, pass 1 where the policy picks the logged "
                    "action and 0 elsewhere."
                )
            return PolicyOnLog(table)
        space, probabilities = _from_table(table, rule, X, actions, first_row)
        n_columns = table.shape[1]
        if greedy:
            scores = probabilities - 0.5  # A label is set where its score is positive.
            probabilities = space.indicators(space.mode(scores)).astype(np.float64)
    logged = space.probability_of(probabilities, space.encode(actions))
    return PolicyOnLog(logged, space, probabilities, n_columns)


def _check_chances(table: Array, first_row: int) -> Array:
    table = np.asarray(table, dtype=np.float64)
    bad = ~((table >= 0) & (table <= 1 + 1e-6))
    if bad.any():
        raise ValueError(
            "A policy's probabilities must be in [0, 1], but row "
            f"{first_row + np.argwhere(bad)[0, 0]} has {table[bad][0]}. Pass h(a|x), "
            "not weights, percent or logarithms."
        )
    return table


def _from_table(
    table: Array, names: Array | None, X: Any, actions: Array, first_row: int
) -> tuple[ActionSpace, Array]:
    space: ActionSpace
    if actions.ndim == 2:
        return Multilabel(table.shape[1]), np.minimum(table, 1)
    if isinstance(X, Candidates):
        space = Ragged.of(X)
        if table.shape[1] <= X.positions.max():
            raise ValueError(
                f"The policy's table has {table.shape[1]} columns, but the candidates "
                f"need {X.positions.max() + 1}. Pad it with zeros."
            )
        table = space.from_table(table)
    else:
        space = Multiclass(np.arange(table.shape[1]) if names is None else names)
        is_known = np.isin(actions, space.classes)
        if not is_known.all():
            raise ValueError(
                "The policy's table has no column for the action "
                f"{actions[~is_known].tolist()[0]!r}. Number the actions from 0, or "
                "pass a data frame with the actions as its column names."
            )
    totals = space.row_sums(table)
    bad = np.abs(totals - 1) > 1e-3
    if bad.any():
        raise ValueError(
            "A policy's table must add up to 1 over each row's actions, but row "
            f"{first_row + bad.argmax()} has {totals[bad][0]:g}. For the probabilities "
            "of the logged actions alone, pass a vector."
        )
    return space, table
