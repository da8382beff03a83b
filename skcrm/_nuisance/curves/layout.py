"""Where a log's actions lie: around a centre that depends on the context."""

from typing import NamedTuple, TypedDict

import numpy as np

from skcrm._base.typing import Array, Matrix
from skcrm._nuisance.curves.contexts import (
    Bends,
    Contexts,
    Scaling,
    apply_bends,
    fit_bends,
    fit_scaling,
    scale_contexts,
)
from skcrm._nuisance.curves.regression import Target, fit_regression, number_groups
from skcrm._optim.block import Block
from skcrm._spaces.continuous import LossCurves

#: The offsets at which curves are tabulated.
GRID = np.linspace(0, 1, 33)
# At each end, this share of the logged actions is too thin to model.
_TAIL = 0.002


class Layout(TypedDict):
    """The logged range, the logger's centre, and the window around that centre.

    All but `low` and `span` are in units of the range, so the action's own units
    do not matter.
    """

    scaling: Scaling
    low: float
    span: float
    coef: Array
    bends: Bends | None
    window: tuple[float, float]


class Sites(NamedTuple):
    """Contexts, each with the window of actions that the logger explores there.

    An action's *offset* runs from 0 to 1 over its window. Unlike the action itself, it
    says next to nothing about the context, so its effect is not confounded.
    """

    contexts: Contexts
    starts: Array
    width: float

    def take(self, rows: Array) -> "Sites":
        """Return some of the rows."""
        return Sites(self.contexts.take(rows), self.starts[rows], self.width)

    def actions(self, offsets: Array) -> Array:
        """Return the actions at these offsets, in units of the logged range."""
        return self.starts + self.width * offsets


def fit_layout(log: Block, seed: int) -> Layout:
    """Learn the layout from the contexts and actions. It sees no loss."""
    scaling = fit_scaling(log.features, seed)
    contexts = scale_contexts(scaling, log.features)
    low, span = log.codes.min(), np.ptp(log.codes) or log.space.scale
    actions = Target((log.codes - low) / span, log.mass)
    design = np.column_stack([np.ones(len(log)), contexts.centred])
    coef = fit_regression(design, actions, number_groups(1, design.shape[1] - 1)).coef
    residuals = actions.residuals(design @ coef)
    bends = fit_bends(contexts, residuals, seed)
    deviations = residuals.values - apply_bends(bends, contexts)
    first, last = np.quantile(deviations, [_TAIL, 1 - _TAIL])
    window = first, max(last, first + 1e-6)
    return Layout(
        scaling=scaling, low=low, span=span, coef=coef, bends=bends, window=window
    )


def locate(layout: Layout, X: Matrix) -> Sites:
    """Return checked features as `Sites`."""
    contexts, coef = scale_contexts(layout["scaling"], X), layout["coef"]
    centres = coef[0] + contexts.centred @ coef[1:]
    centres += apply_bends(layout["bends"], contexts)
    first, last = layout["window"]
    return Sites(contexts, centres + first, last - first)


def offsets_of(layout: Layout, sites: Sites, actions: Array) -> Array:
    """Return the offsets of actions that are in the user's units."""
    return ((actions - layout["low"]) / layout["span"] - sites.starts) / sites.width


def as_curves(layout: Layout, sites: Sites, table: Array) -> LossCurves:
    """Return losses that were tabulated at `GRID` as curves in the user's units."""
    starts = layout["low"] + layout["span"] * sites.starts
    return LossCurves(starts, layout["span"] * sites.width * GRID[1], table)
