"""Ridge and logistic regression that set a penalty for each group of columns."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit
from sklearn.utils import gen_batches

from skcrm._base.typing import Array

_NEWTON_STEPS = 5
_PRIOR_UPDATES = 20
# A row that the model is sure of must not get an unbounded working residual.
_LEAST_CURVATURE = 1e-3
_TINY = 1e-12
_BATCH_ROWS = 4096


class Target(NamedTuple):
    """What a regression explains. Only the ratios of the weights matter."""

    values: Array
    weights: Array
    is_binary: bool = False

    def take(self, rows: Array) -> "Target":
        """Return some of the rows."""
        return Target(self.values[rows], self.weights[rows], self.is_binary)

    def residuals(self, scores: Array) -> "Target":
        """Return the least-squares problem of a Newton step from these scores."""
        if not self.is_binary:
            return Target(self.values - scores, self.weights)
        chances = expit(scores)
        curvature = np.maximum(chances * (1 - chances), _LEAST_CURVATURE)
        return Target((self.values - chances) / curvature, self.weights * curvature)


class Regression(NamedTuple):
    """Coefficients, and the variances of their normal prior."""

    coef: Array
    variances: Array


def smooth_basis(positions: Array, n_waves: int) -> Array:
    """Return a line and `n_waves` sines over (0, 1), along a new last axis.

    The sines fade with the square of their frequency, so a ridge penalty on them is a
    penalty on the second derivative, as in a smoothing spline.
    """
    frequencies = np.arange(1, n_waves + 1)
    angles = np.pi * positions[..., None] * frequencies
    line = 2 * positions[..., None] - 1
    return np.concatenate([line, np.sin(angles) / frequencies**2], axis=-1)


def group_sizes(n_waves: int, n_bases: int = 1) -> list[int]:
    """Return the sizes of the groups in so many smooth bases: a line, then sines."""
    return [1, n_waves] * n_bases


def number_groups(*sizes: int) -> Array:
    """Return each column's group, given the groups' sizes."""
    return np.repeat(np.arange(len(sizes)), sizes)


def fit_regression(
    design: Array,
    target: Target,
    groups: Array,
    *,
    pooling: float = 1e3,
    start: Regression | None = None,
) -> Regression:
    """Fit by maximum evidence. The first column is the intercept's, in its own group.

    A column's prior variance is set by its own coefficient and by its group's, which
    counts `pooling` times as much. MacKay (1992), "Bayesian Interpolation".
    """
    n_rows, coef = int(np.count_nonzero(target.weights)), np.zeros(len(groups))
    if n_rows == 0:
        return Regression(coef, np.ones(len(groups)))
    weights = target.weights * (n_rows / target.weights.sum())
    mean = weights @ target.values / n_rows
    if target.is_binary:
        coef[0] = logit((mean * n_rows + 0.5) / (n_rows + 1))
        fit = start or Regression(coef, np.ones(len(groups)))
        for _ in range(2 if start else _NEWTON_STEPS):
            scores = design @ fit.coef
            step = target._replace(weights=weights).residuals(scores)
            sums = _sums(design, scores + step.values, step.weights)
            fit = _update(sums, groups, fit.variances, pooling, None)
        return fit
    spread = np.sqrt(weights @ (target.values - mean) ** 2 / n_rows) or 1.0
    sums = _sums(design, (target.values - mean) / spread, weights)
    coef, variances = _update(sums, groups, np.ones(len(groups)), pooling, n_rows)
    coef *= spread
    coef[0] += mean
    return Regression(coef, variances)


def _sums(design: Array, values: Array, weights: Array) -> Array:
    """Return the weighted products of the columns, with `values` as the last."""
    sums = np.zeros((design.shape[1] + 1,) * 2)
    for rows in gen_batches(len(values), _BATCH_ROWS):
        part = np.column_stack([design[rows], values[rows]])
        part *= np.sqrt(weights[rows])[:, None]
        sums += part.T @ part
    return sums


def _update(
    sums: Array, groups: Array, variances: Array, pooling: float, n_rows: int | None
) -> Regression:
    """Alternate between coefficients and prior. Without `n_rows`, the noise is 1."""
    gram, moments, noise = sums[:-1, :-1], sums[:-1, -1], 1.0
    for _ in range(_PRIOR_UPDATES if n_rows else _PRIOR_UPDATES // _NEWTON_STEPS):
        scales = np.sqrt(np.append(1e4, variances[1:] / noise))
        inverse = np.linalg.inv(gram * np.outer(scales, scales) + np.eye(len(gram)))
        coef = scales * (inverse @ (scales * moments))
        # How far the data, and not the prior, determine each coefficient.
        freedom = np.maximum(1 - np.diag(inverse), _TINY)
        if n_rows:
            squares = sums[-1, -1] - 2 * coef @ moments + coef @ gram @ coef
            noise = max(squares / max(n_rows - freedom.sum(), 1), 1e-6)
        shared = np.bincount(groups, coef**2) / np.bincount(groups, freedom)
        variances = (coef**2 + pooling * shared[groups]) / (freedom + pooling) + _TINY
    return Regression(coef, variances)
