"""A log of one action per row from a fixed set, with its contexts as they came."""

from typing import Any, NamedTuple

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.indexing import take_rows


class ClassLog(NamedTuple):
    """Rows with their `Feedback` or true labels, and the number of each one's group."""

    X: Any
    y: Any
    space: Any
    repeats: Array | None
    groups: Array | None

    @property
    def actions(self) -> Array:
        """The logged actions, or the labels."""
        return getattr(self.y, "actions", self.y)

    @property
    def masses(self) -> Array:
        """How many decisions of the running system each row stands for."""
        masses = np.ones(len(self.y))
        for factor in (self.repeats, getattr(self.y, "row_weight", None)):
            masses *= 1 if factor is None else factor
        return masses

    def take(self, rows: Array) -> "ClassLog":
        """Return some of the rows."""
        X, y = take_rows(self.X, rows), self.y[rows]
        repeats, groups = (
            None if each is None else each[rows] for each in (self.repeats, self.groups)
        )
        return ClassLog(X, y, self.space, repeats, groups)
