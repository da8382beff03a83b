"""Ranges of a continuous action, counted as if they were actions.

Whatever the logger, ``1{action in a range} / density`` has the range's width as its
mean, so long as the logger could take all of that range.
"""

from functools import singledispatch
from itertools import pairwise
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.encoding.encoder import as_numbers
from skcrm._nuisance.curves.layout import fit_layout, locate
from skcrm._optim.block import Block
from skcrm._spaces import ActionSpace, Continuous
from skcrm._spaces.discrete import ActionCounts, Tally

_N_RANGES = 10
# These quantiles cut out the ranges that the logger can surely take.
_MIDDLE = [0.15, 0.5, 0.85]
_FEWEST_FITTED_ROWS = 200
_REMEDY = (
    "A density is per unit of the action, so it changes with the units. Were rows "
    "filtered after the draw? If the logger's range depends on something, X must hold "
    "that"
)


@singledispatch
def tally(
    space: ActionSpace, X: Any, feedback: Any, mass: Array, groups: Any
) -> list[Tally]:
    """Return the counts by which the propensities are tested."""
    return space.tallies(feedback, mass)


@tally.register
def _(
    space: Continuous, X: Any, feedback: Any, mass: Array, groups: Any
) -> list[Tally]:
    """Test all ranges for too many rows, and the middle ones for too few as well."""
    actions, densities = feedback.actions, feedback.densities
    edges = np.linspace(space.low, space.high, _N_RANGES + 1)
    rows = np.arange(len(actions))
    name = "{:.4g} to {:.4g}"
    tallies = [_ranges(rows, actions, densities, edges, mass.sum(), name)]
    if (
        X is not None
        and len(rows) >= _FEWEST_FITTED_ROWS
        and (groups is None or groups.any())
    ):
        rows, actions = _deviations(
            Block.of(as_numbers(X), feedback, space, None), groups
        )
        name = "{:+.3g} to {:+.3g} from the usual one in its context"
    edges = np.quantile(actions, _MIDDLE)
    if np.diff(edges).all():
        is_inside = (edges[0] <= actions) & (actions <= edges[-1])
        inside, offered = rows[is_inside], mass[rows].sum()
        found = _ranges(
            inside, actions[is_inside], densities[inside], edges, offered, name
        )
        tallies.append(found._replace(actions=found.actions._replace(is_complete=True)))
    return tallies


def _deviations(log: Block, groups: Any) -> tuple[Array, Array]:
    """Return half of the rows, and how far their actions lie from the logger's centre.

    That is fitted to the other half.
    """
    is_fitted = log.folds(2, groups, 0) == 0
    layout = fit_layout(log.take(np.flatnonzero(is_fitted)), 0)
    rows = np.flatnonzero(~is_fitted)
    centres = locate(layout, log.features[rows]).starts - layout["window"][0]
    return rows, log.codes[rows] - layout["low"] - layout["span"] * centres


def _ranges(
    rows: Array, values: Array, densities: Array, edges: Array, mass: float, name: str
) -> Tally:
    names = [name.format(*ends) for ends in pairwise(edges)]
    codes, widths = np.digitize(values, edges[1:-1]), np.diff(edges)
    counts = np.bincount(codes, minlength=len(names)).tolist()
    offered = mass * widths / widths.mean()
    actions = ActionCounts(
        names, codes, offered, False, dict(zip(names, counts, strict=True))
    )
    return Tally(rows, densities, actions, widths.mean(), _REMEDY)
