"""Features on one scale, and functions of them that are as flexible as the data ask."""

from typing import Any, NamedTuple, TypedDict

import numpy as np
from scipy import sparse
from scipy.stats import chi2
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from skcrm._base.typing import Array, Matrix
from skcrm._nuisance.curves.regression import (
    Target,
    fit_regression,
    group_sizes,
    number_groups,
    smooth_basis,
)

# The regressions take time in the square of the number of columns.
_MOST_COLUMNS = 200
_MOST_BENT_COLUMNS = 20
_N_BINS = 64
_N_WAVES = 8
# The chance that the screening lets a column through although none matters.
_FALSE_ALARM = 0.02


class Scaling(TypedDict):
    """How features become `Contexts`."""

    projection: Any
    edges: Array
    widths: Array
    means: Array


class Contexts(NamedTuple):
    """Rows of features, which lie in (0, 1) but for outliers."""

    positions: Array
    centred: Array
    #: The quantile that each value falls in.
    bins: Array

    def take(self, rows: Array) -> "Contexts":
        """Return some of the rows."""
        return Contexts(*(part[rows] for part in self))


class Bends(TypedDict):
    """A smooth function of each of some columns, plus boosted trees on them."""

    columns: Array
    coef: Array
    trees: Any


def fit_scaling(X: Matrix, seed: int) -> Scaling:
    """Learn the columns' ranges. Very many are reduced to their main components."""
    projection = None
    if X.shape[1] > _MOST_COLUMNS:
        components = TruncatedSVD(_MOST_COLUMNS, random_state=seed)
        steps = make_pipeline(MaxAbsScaler(), components)
        projection = steps.set_output(transform="default").fit(X)
    X = _dense(projection, X)
    edges = np.quantile(X, np.linspace(0.005, 0.995, _N_BINS - 1), axis=0)
    widths = np.where(edges[-1] > edges[0], edges[-1] - edges[0], np.ptp(X, axis=0))
    # A column that is constant, or a component that is only rounding, says nothing.
    least = 0 if projection is None else 1e-6 * widths.max()
    widths = np.where(widths > least, widths, np.inf)
    means = _positions(X, edges, widths).mean(axis=0)
    return Scaling(projection=projection, edges=edges, widths=widths, means=means)


def scale_contexts(scaling: Scaling, X: Matrix) -> Contexts:
    """Return checked features as `Contexts`."""
    X, edges = _dense(scaling["projection"], X), scaling["edges"]
    positions = _positions(X, edges, scaling["widths"])
    bins = [np.searchsorted(*pair) for pair in zip(edges.T, X.T, strict=True)]
    return Contexts(positions, positions - scaling["means"], np.array(bins, np.uint8).T)


def fit_bends(contexts: Contexts, residuals: Target, seed: int) -> Bends | None:
    """Model what a linear fit has left over, if tests find a pattern in it."""
    columns = _screen(contexts.bins, residuals)
    if len(columns) == 0:
        return None
    design = _additive_design(contexts, columns)
    groups = number_groups(1, *group_sizes(_N_WAVES, len(columns)))
    coef, trees = fit_regression(design, residuals, groups).coef, None
    residuals = residuals.residuals(design @ coef)
    if len(_screen(contexts.bins, residuals)):
        # On binned columns, because weighted quantiles would take most of the time.
        trees = HistGradientBoostingRegressor(
            learning_rate=0.15,
            max_iter=200,
            max_leaf_nodes=8,
            min_samples_leaf=30,
            early_stopping=True,
            validation_fraction=0.15,
            random_state=seed,
        )
        # Its tolerances are absolute.
        weights = residuals.weights / residuals.weights.mean()
        trees.fit(contexts.bins[:, columns], residuals.values, sample_weight=weights)
    return Bends(columns=columns, coef=coef, trees=trees)


def apply_bends(bends: Bends | None, contexts: Contexts) -> Array:
    """Return the fitted function's value for each row."""
    if bends is None:
        return np.zeros(len(contexts.bins))
    values = _additive_design(contexts, bends["columns"]) @ bends["coef"]
    if bends["trees"] is not None:
        values += bends["trees"].predict(contexts.bins[:, bends["columns"]])
    return values


def _dense(projection: Any, X: Matrix) -> Array:
    X = X if projection is None else projection.transform(X)
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)


def _positions(X: Array, edges: Array, widths: Array) -> Array:
    return np.clip((X - edges[0]) / widths, -1, 2)


def _additive_design(contexts: Contexts, columns: Array) -> Array:
    basis = smooth_basis(contexts.positions[:, columns], _N_WAVES)
    return np.column_stack([np.ones(len(basis)), basis.reshape(len(basis), -1)])


def _screen(bins: Array, residuals: Target) -> Array:
    """Return the columns that explain the residuals, alone or as one of a pair.

    These are score tests of cosines of the ranks, with Bonferroni's correction. Trees
    that saw every column would spend much of a weak signal on noise.
    """
    values, weights, _ = residuals
    scores = weights * (values - np.average(values, weights=weights))
    n_columns, angles = bins.shape[1], np.pi * (np.arange(_N_BINS) + 0.5) / _N_BINS
    p_values = np.ones(n_columns)
    for frequency in range(_N_WAVES, 0, -1):
        waves = np.cos(frequency * angles)[bins]
        waves -= weights @ waves / weights.sum()
        alone = _p_value(scores @ waves, scores**2 @ waves**2)
        p_values = np.minimum(p_values, alone * n_columns * _N_WAVES)
    products = waves * scores[:, None]
    pairs = _p_value(products.T @ waves, (products**2).T @ waves**2)
    p_values = np.minimum(p_values, pairs.min(axis=0) * n_columns**2 / 2)
    strongest = np.argsort(p_values, kind="stable")[:_MOST_BENT_COLUMNS]
    return np.sort(strongest[p_values[strongest] < _FALSE_ALARM])


def _p_value(total: Array, squares: Array) -> Array:
    return chi2.sf(total**2 / (squares + 1e-12), 1)
