"""Matplotlib, imported only when something is drawn."""

from typing import Any

from skcrm._base.extras import import_extra


def axes_or_new(ax: Any, size: tuple[float, float], n_panels: int = 1) -> Any:
    """Return `ax`, or the axes of a new figure if it is None."""
    if ax is not None:
        return ax
    pyplot = import_extra("matplotlib.pyplot", "plot")
    return pyplot.subplots(1, n_panels, figsize=size, layout="constrained")[1]
