"""The rows of a file, with what was found out about them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skcrm._base.parameters import check_number
from skcrm._base.typing import Array


@dataclass(repr=False, eq=False)
class Log:
    """A log that `read_log` has read. It prints the columns that it uses.

    Attributes
    ----------
    X : pandas DataFrame, sparse matrix or Candidates
        The features. Those of a table are ready for `make_table_encoder`.
    feedback : Feedback
        The actions, losses and propensities.
    groups : ndarray of int or None
        A number for each row's group, if `group` was given.
    times : ndarray or None
        Numbers that rise with each row's time, if `time` was given.
    left_out : dict of str to str
        The columns of a table that are not features, each with the reason.
    skipped : dict of str to int
        How many rows of a VW or DSJSON file were left out, by cause.
    notes : list of str
        What puts a verdict on this log in doubt.
    objection : str or None
        Why the log cannot give a verdict as it was read, if it cannot.
    """

    __module__ = "skcrm.io"

    X: Any
    feedback: Any
    #: How the log was read, as plain data. See recipe.py.
    recipe: dict[str, Any]
    groups: Array | None = None
    times: Array | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    objection: str | None = None
    #: A table's `DecisionCells`, from which further columns can be read.
    cells: Any = None

    def hold_out(self, share: float = 0.25, *, random_state: int | None = 0) -> Array:
        """Choose the rows on which to judge a policy.

        They are the latest if the log has times, whole groups if it has groups, and
        otherwise drawn at random.

        Parameters
        ----------
        share : float, default=0.25
            Their share of the log, as nearly as times and groups allow.
        random_state : int or None, default=0
            The seed of the draw.

        Returns
        -------
        ndarray of bool of shape (n_rows,)
            True for the held-out rows.
        """
        check_number("share", share, 0, 1, brackets="()")
        n_rows, rng = len(self.feedback), np.random.default_rng(random_state)
        if self.times is not None:
            unit, order = "times", self.times
        elif self.groups is not None:
            unit, order = "groups", rng.permutation(self.groups.max() + 1)[self.groups]
        else:
            unit, order = "rows", rng.permutation(n_rows)
        # The cut falls between two values, so that no group or moment is split.
        values, counts = np.unique(order, return_counts=True)
        if len(values) < 2:
            raise ValueError(f"To hold some out, the log needs at least two {unit}.")
        n_held = n_rows - counts.cumsum()[:-1]
        return order > values[np.abs(n_held - share * n_rows).argmin()]

    def to_dict(self) -> dict[str, Any]:
        """Return what was read, in types that JSON can hold."""
        return {
            "format": self.recipe["format"],
            "n_rows": len(self.feedback),
            "skipped": dict(self.skipped),
            "numbers": self.recipe.get("numbers"),
            "categories": self.recipe.get("categories"),
            "left_out": self.left_out,
            "propensity": self.recipe.get("propensity"),
            "group": self.recipe.get("group"),
        }

    def __repr__(self) -> str:
        if self.recipe["format"] != "table":
            return f"Features: names hashed into {self.X.shape[1]:,} columns"
        lists = {
            "Numbers": self.recipe["numbers"],
            "Categories": self.recipe["categories"],
            "Left out": [f"{name} ({why})" for name, why in self.left_out.items()],
        }
        if not isinstance(design := self.recipe["propensity"], str | None):
            lists["Propensity by design"] = (
                [f"{action}={chance:.4g}" for action, chance in design.items()]
                if isinstance(design, dict)
                else [f"{design:.4g}"]
            )
        return "\n".join(f"{k}: {', '.join(v)}" for k, v in lists.items() if v)
