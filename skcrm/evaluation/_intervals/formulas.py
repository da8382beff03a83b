"""Intervals around an estimate. Each side may miss with chance `tail`."""

from itertools import product

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from skcrm._base.typing import Array
from skcrm._risks.grouped_moments import sums_by_group
from skcrm._risks.ratio import ratio_gradient, unpack
from skcrm._risks.rows import WeightedRows
from skcrm.evaluation._evidence import Evidence

# Up to this many effective events, a pseudo-row counts in full.
_FEW_EVENTS = 10
# How many of the bootstrap's counts are held at once.
_DRAWS_AT_ONCE = 2**20
# Stands in for an unbounded weight where infinity would give NaN.
_HUGE_WEIGHT = 1e100


def normal_interval(risk: float, error: float, quantile: float) -> tuple[float, float]:
    """Return the estimate, give or take so many standard errors."""
    margin = quantile * error
    return risk - margin, risk + margin


def beta_interval(evidence: Evidence, tail: float) -> tuple[float, float]:
    """Return Beta quantiles, each after adding the row that would move it the most.

    For SNIPS that row has the largest weight and an extreme loss. With equal weights
    and a few clicks, the result is close to the Clopper-Pearson interval. As events
    accumulate, the row counts for less, or it would widen easy cases for nothing.
    """
    method, summary = evidence.method, evidence.summary
    largest, span = summary.max_weight, (evidence.low, evidence.high)
    # Events are clicks, say, or whatever lies toward the rarer end of the range.
    position = (evidence.estimate[0] - evidence.low) / (evidence.high - evidence.low)
    events = summary.effective_sample_size * min(position, 1 - position)
    events /= evidence.rows_per_observation
    count = np.sqrt(_FEW_EVENTS / max(events, _FEW_EVENTS))
    tail = float(ndtr(-summary.quantile(tail)))
    estimates = [
        method.estimate(evidence.moments + count * method.moments(row))
        for weight in (summary.min_weight, method.strongest_weight(largest))
        for row in evidence.extreme_rows(weight)
    ]
    return (
        _beta_quantile(*min(estimates), *span, tail),
        _beta_quantile(*max(estimates), *span, 1 - tail),
    )


def bernstein_interval(
    evidence: Evidence, tail: float, max_weight: float | None
) -> tuple[float, float]:
    """Return the empirical Bernstein bounds of Maurer and Pontil (2009), Theorem 4.

    A self-normalised estimate is linearised first, so its bounds are approximate. A
    group counts as one row, which may be as heavy as the largest group.
    """
    method, summary = evidence.method, evidence.summary
    n_rows = (
        summary.n_groups if summary.by_group and summary.n_groups else summary.n_rows
    )
    if n_rows <= 1:
        return -np.inf, np.inf
    largest = min(max_weight or summary.max_weight, _HUGE_WEIGHT)
    ends = evidence.low, evidence.high
    row_weight = [summary.max_group_mass]
    corners = product(
        (0, method.strongest_weight(largest)), ends, row_weight, ends, ends
    )
    columns = np.hstack(
        [method.centred_terms(WeightedRows.imagine(*corner)) for corner in corners]
    )
    # How far apart two rows' contributions can be: the terms' range over n.
    reach = np.ptp(ratio_gradient(unpack(evidence.moments)[0]) @ columns)
    risk, error = evidence.estimate
    level = np.log(2 / tail)
    margin = error * np.sqrt(2 * level) + 7 / 3 * level * reach * n_rows / (n_rows - 1)
    return risk - margin, risk + margin


def bootstrap_interval(
    evidence: Evidence, tail: float, n_resamples: int, seed: int
) -> tuple[float, float]:
    """Return percentiles over resamples, each normalised by its own sums.

    Every row is drawn a Poisson number of times, so blocks resample on their own. With
    groups, those are drawn instead.
    """
    method, summary = evidence.method, evidence.summary

    def resample(terms: Array, repeats: Array | None, first_row: int) -> Array:
        rng, n = np.random.default_rng([seed, first_row]), terms.shape[1]
        rate, step = 1.0 if repeats is None else repeats, max(_DRAWS_AT_ONCE // n, 1)
        sizes = np.diff([*range(0, n_resamples, step), n_resamples])
        return np.vstack([rng.poisson(rate, (k, n)) @ terms.T for k in sizes])

    if summary.by_group:
        sums = resample(sums_by_group(evidence.blocks, method.centred_terms), None, 0)
    else:
        sums = evidence.blocks.reduce(
            lambda r: resample(method.centred_terms(r), r.repeats, r.first_row)
        )
    sums = sums[(sums[:, 1::2] > 0).all(axis=1)]
    # A resample with no weight at all says nothing, so it counts against both bounds.
    rank = int(tail * n_resamples) - (n_resamples - len(sums))
    if rank < 0:
        return -np.inf, np.inf
    risks = np.sort(method.centre + (sums[:, ::2] / sums[:, 1::2]).sum(axis=1))
    ends = risks[[rank, -1 - rank]]
    if summary.by_group and np.ptp(ends):
        # Few or unequal groups make the percentiles too narrow; they keep their skew.
        risk, error = evidence.estimate
        growth = 2 * summary.quantile(tail) * error / np.ptp(ends)
        ends = risk + max(growth, 1) * (ends - risk)
    return ends[0], ends[1]


def _beta_quantile(
    risk: float, error: float, low: float, high: float, level: float
) -> float:
    mean, variance = (risk - low) / (high - low), (error / (high - low)) ** 2
    if not 0 < variance < mean * (1 - mean):
        # No Beta has these moments: the estimate is on or beyond an end of the range.
        return risk + float(ndtri(level)) * error
    size = mean * (1 - mean) / variance - 1
    return low + (high - low) * float(betaincinv(mean * size, (1 - mean) * size, level))
