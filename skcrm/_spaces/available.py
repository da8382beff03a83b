"""Which actions may be served, however that was written."""

from typing import Any

import numpy as np

from skcrm._base.typing import Array


def check_available(available: Any, actions: list[Any], n_rows: int) -> Array:
    """Return a mask with a column for each of the policy's actions."""
    names = None
    if hasattr(available, "columns"):
        names = list(available.columns)
    elif hasattr(available, "keys"):  # A dictionary or a Series.
        names, available = list(available.keys()), list(dict(available).values())
    mask = np.asarray(list(available) if isinstance(available, set) else available)
    if mask.ndim == 1 and all(isinstance(name, str) for name in mask):
        _refuse_unknown(mask.tolist(), actions)
        names, mask = None, np.isin(actions, mask)
    if names is not None:
        _refuse_unknown(names, actions)
        if len(names) == len(set(names)) == len(actions):
            mask = mask[..., [names.index(action) for action in actions]]
    shapes = (len(actions),), (n_rows, len(actions))
    if mask.shape not in shapes or not np.isin(mask, (0, 1)).all():
        raise ValueError(
            f"available must hold True or False for each action of {actions[:20]}, "
            f"in shape {shapes[0]} or {shapes[1]}; got {mask.dtype} values in shape "
            f"{mask.shape}."
        )
    return mask.astype(bool)


def _refuse_unknown(names: list[Any], actions: list[Any]) -> None:
    if unknown := [name for name in names if name not in actions]:
        raise ValueError(
            f"available names {unknown[0]!r}, which is not among the policy's actions "
            f"{actions[:20]}. Use their names, or pass an array in their order."
        )
