"""A log whose actions are numbers, such as prices or doses."""

from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data import chunks
from skcrm._data.checks import (
    check_losses,
    check_numbers,
    check_row_weight,
    check_same_length,
    refuse,
)
from skcrm._data.feedback import Feedback


class ContinuousFeedback(Feedback):
    """The actions, losses and densities of a log of numbers, to be passed as `y`.

    Like `Feedback`, it is checked once, immutable and indexed by row.

    Parameters
    ----------
    actions : array-like of shape (n_rows,)
        Real numbers, such as prices, bids or doses.
    losses : array-like of shape (n_rows,)
        Any real numbers; lower is better. Negate a reward.
    densities : array-like of shape (n_rows,) or float
        The logger's probability density at each action, per unit of the action. It is
        positive and may exceed 1. For a uniform draw, it is 1 over the range's width.
    row_weight : array-like of shape (n_rows,), default=None
        For a down-sampled log, 1 over the chance that the row was kept.

    Attributes
    ----------
    actions, losses, densities : ndarray
        The checked columns. `propensities` is another name for `densities`.
    row_weight : ndarray or None
        None for a log that was not down-sampled.

    Examples
    --------
    >>> from skcrm import ContinuousFeedback
    >>> feedback = ContinuousFeedback([0.3, 0.45, 0.1], [0, -0.45, -0.1], 1 / 0.5)
    >>> feedback[1:].densities
    array([2., 2.])
    """

    # Pickles name the public path, so that they outlive a move of this file.
    __module__ = "skcrm"

    def __init__(
        self, actions: Any, losses: Any, densities: Any, *, row_weight: Any = None
    ) -> None:
        given = {"actions": actions, "losses": losses, "densities": densities}
        for name, column in given.items():
            if column is None:
                raise ValueError(
                    f"{name} is missing: a log needs actions, losses and densities. "
                    "A uniform logger is never assumed; if yours was one, pass 1 over "
                    "the width of its range as the densities."
                )
            chunks.refuse_lazy(column, name)
        self._keep_index(**given, row_weight=row_weight)
        actions = check_amounts(actions)
        if np.ndim(densities) == 0:
            densities = np.full(len(actions), densities)
        columns = {
            "actions": actions,
            "losses": check_losses(losses),
            "densities": check_densities(densities),
            "row_weight": None if row_weight is None else check_row_weight(row_weight),
        }
        check_same_length(**{k: len(v) for k, v in columns.items() if v is not None})
        if len(actions) == 0:
            raise ValueError("The log has no rows. Pass at least one logged decision.")
        names = ("actions", "losses", "propensities", "row_weight")
        self.__setstate__(dict(zip(names, columns.values(), strict=True)))

    @property
    def densities(self) -> Array:
        """The logger's density at each action."""
        return self.propensities

    @property
    def is_certain(self) -> Array:
        """Nowhere: a density of 1 is a matter of units, and forces no decision."""
        return np.zeros(len(self), dtype=bool)

    def __repr__(self) -> str:
        return f"<ContinuousFeedback: {len(self)} rows>"


def check_amounts(actions: Any, name: str = "actions") -> Array:
    """Return continuous actions as a new float64 vector."""
    values = check_numbers(actions, 0, name)
    remedy = "Remove the rows whose action is unknown."
    refuse(~np.isfinite(values), values, 0, name, "must be finite", remedy)
    return values


def check_densities(densities: Any) -> Array:
    """Return positive, finite densities as a new float64 vector."""
    values = check_numbers(densities, 0, "densities")
    remedy = (
        "Are they logarithms? Then pass their exponentials."
        if (values < 0).any()
        else "Log the density of every action that is taken, without rounding."
    )
    is_bad = ~(np.isfinite(values) & (values > 0))
    refuse(is_bad, values, 0, "densities", "must be finite and above 0", remedy)
    return values
