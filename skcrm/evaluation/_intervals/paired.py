"""The difference between two policies' risks on the same rows."""

from collections.abc import Sequence

import numpy as np

from skcrm._base.typing import Array
from skcrm._risks.ratio_sum import column_moments, ratio_sum_estimate
from skcrm.evaluation._blocks import Blocks, Rows
from skcrm.evaluation._evidence import Evidence
from skcrm.evaluation._intervals.formulas import normal_interval


def paired_difference(
    blocks: Blocks, own: Evidence, other: Evidence, tail: float
) -> tuple[float, float, float, float]:
    """Return the difference, its standard error and its bounds.

    With rare events, a plain paired interval trusts that the heavy rows it has not
    seen an event on never have one. So each bound allows for one more row: where the
    policies disagree most, in either direction, with the lowest or the highest loss.
    """
    methods = own.method, other.method
    n_ratios = [side.moments.shape[1] // 2 for side in (own, other)]
    signs = np.repeat([1.0, -1.0], n_ratios)

    def moments_of(pair: Sequence[Rows]) -> Array:
        columns = [m.columns(rows) for m, rows in zip(methods, pair, strict=True)]
        return column_moments(np.vstack(columns), pair[0].repeats)

    def estimate(moments: Array) -> tuple[float, float]:
        # Both sides are centred on the same mean loss, which cancels.
        difference, error = ratio_sum_estimate(moments, signs)
        return difference, error * own.method.error_factor

    moments = blocks.reduce(moments_of)
    if own.low == own.high or own.summary.n_rows < 2:
        return *estimate(moments), -np.inf, np.inf
    intervals = [normal_interval(*estimate(moments), tail)]
    for weight, other_weight in blocks.reduce(_widest_gaps, _merge_gaps):
        pairs = zip(
            own.extreme_rows(own.method.strongest_weight(weight)),
            other.extreme_rows(other.method.strongest_weight(other_weight)),
            strict=True,
        )
        intervals += [
            normal_interval(*estimate(moments + moments_of(pair)), tail)
            for pair in pairs
        ]
    return *estimate(moments), float(np.min(intervals)), float(np.max(intervals))


def _widest_gaps(pair: Sequence[Rows]) -> Array:
    return _extremes(np.column_stack([rows.weights for rows in pair]))


def _merge_gaps(one: Array, other: Array) -> Array:
    return _extremes(np.vstack([one, other]))


def _extremes(weights: Array) -> Array:
    """Keep the two pairs of weights whose difference is smallest and largest."""
    gaps = weights[:, 0] - weights[:, 1]
    return weights[[gaps.argmin(), gaps.argmax()]] if len(gaps) else weights
