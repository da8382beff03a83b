"""Propensities that are known by design: one number, or one for each action."""

from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.checks import check_actions, check_same_length
from skcrm._data.chunks import is_chunked

# Three arms written as 0.34, 0.33 and 0.34 are a design, and two of 0.9 are not.
_MAX_TOTAL = 1.02


def logged_propensities(propensities: Any, actions: Any) -> Any:
    """Return each row's propensity. What is given per row comes back as it is."""
    is_frame = hasattr(propensities, "columns") and len(propensities.columns) > 1
    is_number = isinstance(propensities, Real) or _is_scalar_array(propensities)
    if not (is_number or is_frame or isinstance(propensities, Mapping)):
        return propensities
    if not is_chunked(actions):
        return _look_up(propensities, actions)
    if is_frame:
        raise ValueError("With Dask arrays, pass the propensities as a Dask array too.")
    whole_rows = actions.rechunk({1: -1}) if actions.ndim == 2 else actions
    layout = {"dtype": float, "drop_axis": range(1, actions.ndim), "meta": np.empty(0)}
    return whole_rows.map_blocks(partial(_look_up, propensities), **layout)


def _is_scalar_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 0


def _look_up(design: Any, actions: Any) -> Array:
    actions = check_actions(actions)
    if isinstance(design, Mapping):
        names, table = list(design), [list(design.values())]
    elif hasattr(design, "columns"):
        check_same_length(actions=len(actions), propensities=len(design))
        names, table = list(design.columns), design
    else:
        return np.full(len(actions), design)
    if actions.ndim != 1:
        raise ValueError(
            "With sets of labels, propensities must be one number, or the probability "
            "of each row's whole set."
        )
    chances = _check_chances(table)
    logged, codes = np.unique(actions, return_inverse=True)
    columns = np.array(_positions(logged.tolist(), names), dtype=np.intp)[codes]
    return chances[np.arange(len(actions)) % len(chances), columns]


def _check_chances(table: Any) -> Array:
    try:
        chances = np.asarray(table, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"propensities must be numbers: {error}") from None
    if chances.ndim != 2:
        raise ValueError("propensities must map each action to a single number.")
    totals = np.nansum(chances, axis=1)
    if (totals > _MAX_TOTAL).any():
        raise ValueError(
            f"The propensities of all actions add up to {totals.max():g}, which is "
            "over 1. Pass each action's probability of being chosen, as a fraction."
        )
    return chances


def _positions(actions: list[Any], names: list[Any]) -> list[int]:
    """Match actions to names by value or else as text, as a file's header has them."""
    by_value = {name: position for position, name in enumerate(names)}
    by_text = {str(name): position for position, name in enumerate(names)}
    # Among the categories 1 and 2.5, the first is named "1.0".
    by_text = {f"{n}.0": p for n, p in by_value.items() if isinstance(n, int)} | by_text
    positions = []
    for action in actions:
        text = str(int(action) if isinstance(action, float) else action)
        if (position := by_value.get(action, by_text.get(text))) is None:
            raise ValueError(
                f"propensities has no entry for the logged action {action!r}; it has "
                f"{names[:20]}. Name its keys or columns by the actions."
            )
        positions.append(position)
    return positions
