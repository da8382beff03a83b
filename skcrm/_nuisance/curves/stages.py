"""The two stages: from a context to its indices, and from those to its curve."""

from typing import TypedDict

import numpy as np
from scipy.special import expit

from skcrm._base.typing import Array
from skcrm._nuisance.curves.contexts import Bends, Contexts, apply_bends, fit_bends
from skcrm._nuisance.curves.layout import GRID, Sites
from skcrm._nuisance.curves.regression import (
    Target,
    fit_regression,
    group_sizes,
    number_groups,
    smooth_basis,
)

# The sines of the curve that all rows share, and of each factor of the surface.
_SHARED_WAVES = 8
_OFFSET_WAVES = 5
_INDEX_WAVES = 4


class Indices(TypedDict):
    """The level and the slope of each context's curve: linear, and what that misses."""

    coef: Array
    bends: list[Bends | None]


class Surface(TypedDict):
    """A smooth function of the offset and each index, plus one of the action."""

    is_binary: bool
    #: The lowest and the highest value of each index, outliers aside.
    ranges: Array
    coef: Array


def fit_indices(
    sites: Sites, offsets: Array, target: Target, seed: int | None
) -> Indices:
    """Fit ``level(x) + slope(x)·offset + shared curve``. No `seed` keeps it linear."""
    features = sites.contexts.centred
    n_features = features.shape[1]
    if not target.weights.any():
        return Indices(coef=np.zeros((n_features, 2)), bends=[None, None])
    rows = np.flatnonzero(target.weights)
    sites, offsets, target = sites.take(rows), offsets[rows], target.take(rows)
    features, lever = features[rows], 2 * (offsets - offsets.mean())
    design = np.column_stack(
        [
            np.ones(len(rows)),
            features,
            features * lever[:, None],
            smooth_basis(offsets, _SHARED_WAVES),
            smooth_basis(sites.actions(offsets), _SHARED_WAVES),
        ]
    )
    groups = number_groups(1, n_features, n_features, *group_sizes(_SHARED_WAVES, 2))
    # Little pooling lets a few strong features stand out among many idle ones.
    coef = fit_regression(design, target, groups, pooling=1).coef
    linear = coef[1 : 1 + 2 * n_features].reshape(2, n_features).T
    if seed is None:
        return Indices(coef=linear, bends=[None, None])
    left = target.residuals(design @ coef)
    level = fit_bends(sites.contexts, left, seed)
    left = left.residuals(apply_bends(level, sites.contexts))
    # Least squares of the residual on lever·slope(x), as in Nie and Wager's R-learner.
    lever -= np.average(lever, weights=left.weights)
    lever[np.abs(lever) < 1e-6] = 1e-6
    slopes = Target(left.values / lever, left.weights * lever**2)
    return Indices(coef=linear, bends=[level, fit_bends(sites.contexts, slopes, seed)])


def apply_indices(indices: Indices, contexts: Contexts, may_bend: bool) -> Array:
    """Return each row's level and slope."""
    values = contexts.centred @ indices["coef"]
    if may_bend:
        values += np.column_stack([apply_bends(b, contexts) for b in indices["bends"]])
    return values


def cross_fit_surface(
    sites: Sites, indices: Array, offsets: Array, target: Target, folds: Array
) -> tuple[Surface, Array]:
    """Return the surface of all rows, and each row's curve from the other folds."""
    ranges = np.quantile(_with_window(sites, indices), [0.005, 0.995], axis=0)
    factors = _index_factors(ranges, sites, indices)
    products = factors[:, :, None] * _offset_factors(offsets)[:, None, :]
    shared = smooth_basis(sites.actions(offsets), _SHARED_WAVES)
    design = np.column_stack([products.reshape(len(offsets), -1), shared])
    del products
    by_index = number_groups(1, *group_sizes(_INDEX_WAVES, ranges.shape[1]))
    by_offset = number_groups(1, *group_sizes(_OFFSET_WAVES))
    groups = (by_index[:, None] * (by_offset[-1] + 1) + by_offset).ravel()
    by_action = groups[-1] + 1 + number_groups(*group_sizes(_SHARED_WAVES))
    groups = np.append(groups, by_action)

    whole = fit_regression(design, target, groups)
    surface = Surface(is_binary=target.is_binary, ranges=ranges, coef=whole.coef)
    table = np.empty((len(offsets), len(GRID)))
    for fold in np.unique(folds):
        rest = target._replace(weights=target.weights * (folds != fold))
        part = surface.copy()
        part["coef"] = fit_regression(design, rest, groups, start=whole).coef
        rows = np.flatnonzero(folds == fold)
        table[rows] = apply_surface(part, sites.take(rows), indices[rows])
    return surface, table


def apply_surface(surface: Surface, sites: Sites, indices: Array) -> Array:
    """Return each row's expected target at the offsets of `GRID`."""
    factors = _index_factors(surface["ranges"], sites, indices)
    products, shared = np.split(surface["coef"], [-1 - _SHARED_WAVES])
    table = factors @ (products.reshape(factors.shape[1], -1) @ _offset_factors(GRID).T)
    # Interpolated, which saves the sines of every row's own grid.
    knots = np.linspace(0, 1, 257)
    actions = sites.starts[:, None] + sites.width * GRID
    table += np.interp(actions, knots, smooth_basis(knots, _SHARED_WAVES) @ shared)
    return expit(table) if surface["is_binary"] else table


def _with_window(sites: Sites, indices: Array) -> Array:
    return np.column_stack([indices, sites.starts])


def _index_factors(ranges: Array, sites: Sites, indices: Array) -> Array:
    # An index that hardly varies is rounding, and must not be blown up.
    widths = np.maximum(ranges[1] - ranges[0], 1e-3)
    positions = np.clip((_with_window(sites, indices) - ranges[0]) / widths, -1, 2)
    basis = smooth_basis(positions, _INDEX_WAVES).reshape(len(indices), -1)
    return np.column_stack([np.ones(len(indices)), basis])


def _offset_factors(offsets: Array) -> Array:
    basis = smooth_basis(offsets, _OFFSET_WAVES)
    return np.column_stack([np.ones(len(offsets)), basis])
