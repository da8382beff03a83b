"""The interval of Karampatziakis, Langford and Mineiro (2020), in closed form.

"Empirical Likelihood for Contextual Bandits", with the Cressie-Read divergence of
order −2. It reweights the rows, plus one that the log never showed, so that the mean
weight is exactly 1, and takes the extreme risks among the reweightings whose χ²
distance from uniform is near the least possible. That is a regression of
``v = w·(δ − centre)`` on ``u = w − 1``, read off at ``u = 0``. Row weights, scaled to
a mean of 1, multiply both. With groups, their sums stand for the rows.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtri

from skcrm._base.typing import Array
from skcrm._risks import SNIPS
from skcrm._risks.grouped_moments import sums_by_group
from skcrm._risks.ratio import moments_of, unpack
from skcrm._risks.rows import WeightedRows
from skcrm.evaluation._evidence import Evidence


class _Regression(NamedTuple):
    intercept: float
    residual_variance: float
    #: The χ² distance per row that it takes to bring the mean weight to 1.
    distance: float


def cressie_read_interval(
    evidence: Evidence, tail: float, max_weight: float
) -> tuple[float, float]:
    """Return bounds that allow for unseen weights up to `max_weight`."""
    summary, n = evidence.summary, evidence.summary.n_rows
    if summary.by_group and summary.n_groups:
        n = summary.n_groups
    snips = SNIPS(centre=summary.mean_loss)
    centre, _ = snips.estimate(evidence.blocks.reduce(snips.moments))
    scale = n / summary.n_decisions

    def columns(rows: WeightedRows) -> Array:
        u, v = rows.weights - 1, rows.weights * (rows.losses - centre)
        return scale * rows.scaled(np.array([u, v]))

    if summary.by_group:
        moments = moments_of(sums_by_group(evidence.blocks, columns))
    else:
        moments = evidence.blocks.reduce(lambda r: moments_of(columns(r), r.repeats))
    freedom = min(n, summary.effective_groups - 1)
    scale *= evidence.rows_per_observation
    bounds = []
    ends = evidence.low, evidence.high
    for sign, loss, row_weight in zip((-1, 1), ends, evidence.row_weights, strict=True):
        fits = [
            _regress(moments, n, weight, loss - centre, scale * row_weight)
            for weight in (0, max(max_weight, summary.max_weight))
        ]
        # The unseen row that helps is a heavy one exactly when weight is lacking.
        least = fits[summary.mean_weight < 1].distance
        budget = least + fdtri(1, freedom, 1 - 2 * tail) / (n + 1)
        reach = max(
            sign * fit.intercept
            + np.sqrt(fit.residual_variance * (budget - fit.distance))
            for fit in fits
            if fit.distance <= budget
        )
        bounds.append(np.clip(centre + sign * reach, evidence.low, evidence.high))
    return bounds[0], bounds[1]


def _regress(
    moments: Array, n: float, weight: float, loss: float, row_weight: float
) -> _Regression:
    """Regress v on u over the log and one more row of this weight and centred loss."""
    if weight == np.inf:
        # In the limit, the new row alone sets the slope.
        mean, covariance = _mean_and_covariance(moments, n)
        slope, distance = loss, 1 / n
        covariance *= n / (n + 1)
    else:
        row = row_weight * np.array([[weight - 1], [weight * loss]])
        mean, covariance = _mean_and_covariance(moments + moments_of(row), n + 1)
        spread = covariance[0, 0] if covariance[0, 0] > 0 else np.inf
        slope, distance = covariance[0, 1] / spread, mean[0] ** 2 / spread
    residual = np.array([-slope, 1])
    variance = max(residual @ covariance @ residual, 0)
    return _Regression(float(residual @ mean), float(variance), distance)


def _mean_and_covariance(moments: Array, n: float) -> tuple[Array, Array]:
    mean, products = unpack(moments / n)
    return mean, products - np.outer(mean, mean)
