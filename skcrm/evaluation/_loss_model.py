"""Modelled losses for the direct and doubly robust methods."""

from collections import Counter
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data import Feedback
from skcrm._data.encoder import as_numbers
from skcrm._nuisance.loss_model import LossTable, cross_fit_losses
from skcrm._spaces import Multilabel, Ragged
from skcrm.evaluation._policy import PolicyOnLog


def modelled_losses(
    policy: PolicyOnLog,
    X: Any,
    feedback: Feedback,
    table: Array | None,
    names: list[Any] | None,
    **fit_options: Any,
) -> tuple[Array, Array]:
    """Return ``E_h[δ̂(x,·)]`` and ``δ̂(x,a)``, from a ready table or by cross-fitting.

    `names` are the table's column names, if it was a data frame.
    """
    if table is not None:
        if table.dtype.kind not in "biuf":
            raise ValueError(
                "loss_model must be None, a regressor or an array of modelled losses; "
                f"got values of type {table.dtype}."
            )
        table = np.asarray(table, dtype=np.float64)
        if table.ndim == 1:
            return _finite(table), table
    space = policy.space
    if space is None:
        raise ValueError(
            "This method needs the policy's probability of every action, and a vector "
            "holds only the logged one's. Pass the classifier or its predict_proba "
            "table, or use method='snips'."
        )
    if table is not None:
        if names is not None and policy.names is not None:
            table = table[:, _positions(policy.names, names)]
        model = _from_table(table, policy)
    elif X is None:
        raise ValueError(
            "A loss model cannot be fitted with X=None. Pass the contexts, or a table "
            "of modelled losses as loss_model."
        )
    else:
        model = cross_fit_losses(as_numbers(X), feedback, space, **fit_options)
    logged = space.indicators(space.encode(feedback.actions))
    return model.expected(space, policy.probabilities), model.expected(space, logged)


def check_same_order(policies: list[PolicyOnLog]) -> None:
    """Require that a table with no column names means the same to every policy."""
    orders = [policy.names for policy in policies if policy.names is not None]
    if orders and orders[0] != orders[-1]:
        raise ValueError(
            "loss_model has no column names, but the policy's columns are "
            f"{orders[0]} and the baseline's {orders[-1]}. Pass it as a data frame "
            "with the actions as its column names."
        )


def _positions(actions: list[Any], names: list[Any]) -> list[int]:
    counts = Counter(names)
    for action in actions:
        if counts[action] != 1:
            raise ValueError(
                f"loss_model must have one column named {action!r}; got {names}. Name "
                "its columns by the actions, or pass an array in the policy's order."
            )
    positions = {name: position for position, name in enumerate(names)}
    return [positions[action] for action in actions]


def _from_table(table: Array, policy: PolicyOnLog) -> LossTable:
    space: Any = policy.space
    nothing = np.zeros(len(table))
    if isinstance(space, Multilabel):
        if table.shape[1:] != (space.n_columns, 2):
            raise ValueError(
                "For multilabel actions, loss_model must have the shape (n_rows, "
                f"{space.n_columns}, 2): what each label adds to the loss when it is 0 "
                f"and when it is 1. Got {table.shape}."
            )
        unset, is_set = np.moveaxis(_finite(table), 2, 0)
        return LossTable(unset.sum(axis=1), is_set - unset)
    if isinstance(space, Ragged):
        if table.ndim == 2 and table.shape[1] > space.positions.max():
            return LossTable(nothing, _finite(space.from_table(table)))
    elif table.shape[1:] == (policy.n_columns,):
        # An action that the policy never takes has weight 0, so any loss will do.
        padding = space.n_columns - policy.n_columns
        return LossTable(nothing, np.pad(_finite(table), [(0, 0), (0, padding)]))
    raise ValueError(
        f"loss_model must have a column for each of the policy's {policy.n_columns} "
        f"actions, in the order of predict_proba; got shape {table.shape}."
    )


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError(
            "loss_model holds NaN or infinity. Model a loss for every available action."
        )
    return values
