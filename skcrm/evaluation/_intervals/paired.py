"""The difference between two policies' risks on the same rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skcrm._base.typing import Array
from skcrm._risks import Risk
from skcrm._risks.grouped_moments import pooled_moments
from skcrm._risks.ratio import count_terms, moments_of, ratio_estimate
from skcrm._risks.rows import WeightedRows
from skcrm.evaluation._evidence import Evidence
from skcrm.evaluation._intervals.formulas import normal_interval


def joint_terms(own: Risk, other: Risk, rows: WeightedRows) -> Array:
    """Return the rows' terms, followed by their baseline's."""
    return np.vstack([own.centred_terms(rows), other.centred_terms(rows.baseline)])


def joint_moments(own: Risk, other: Risk, rows: WeightedRows) -> Array:
    """Return the moments of `joint_terms`, for independent rows."""
    return moments_of(joint_terms(own, other, rows), rows.repeats)


def paired_estimate(
    own: Risk, other: Risk, moments: Array, n_own: int = 1
) -> tuple[float, float]:
    """Return the difference and its standard error. `own` has `n_own` of the ratios."""
    signs = np.where(np.arange(count_terms(moments) // 2) < n_own, 1.0, -1.0)
    difference, error = ratio_estimate(moments, signs)
    return difference + (own.centre - other.centre), error * own.error_factor


def paired_difference(
    own: Evidence, other: Evidence, tail: float
) -> tuple[float, float, float, float]:
    """Return the difference, its standard error and its bounds.

    What either side does otherwise on forced rows may have any loss.
    """
    difference, error, lower, upper = _supported_difference(own, other, tail)
    if own.summary.unsupported_share or other.summary.unsupported_share:
        ends = own.with_cautious_range()
        best, worst = (
            own.completed(ends.low, ends.high),
            own.completed(ends.high, ends.low),
        )
        lower = min(_supported_difference(best, other, tail)[2], difference)
        upper = max(_supported_difference(worst, other, tail)[3], difference)
    return difference, error, lower, upper


def _supported_difference(
    own: Evidence, other: Evidence, tail: float
) -> tuple[float, float, float, float]:
    """Return the difference, with bounds that allow for one more row.

    With rare events, a plain paired interval trusts that the heavy rows it has not
    seen an event on never have one. So a row is imagined where the policies disagree
    most, in either direction, with the lowest or the highest loss.
    """
    methods, sides = (own.method, other.method), (own, other)
    n_ratios = [count_terms(side.moments) // 2 for side in sides]
    estimate = partial(paired_estimate, *methods, n_own=n_ratios[0])
    signs, by_group = np.repeat([1.0, -1.0], n_ratios), own.summary.by_group
    moments = pooled_moments(
        own.blocks, partial(joint_terms, *methods), by_group, signs
    )
    quantile = max(side.summary.quantile(tail) for side in sides)
    if own.low == own.high or own.summary.n_rows < 2 or quantile == np.inf:
        return *estimate(moments), -np.inf, np.inf
    intervals = [normal_interval(*estimate(moments), quantile)]
    for weight, other_weight in own.blocks.reduce(_WidestGaps.of).weights:
        pairs = zip(
            own.extreme_rows(own.method.strongest_weight(weight)),
            other.extreme_rows(other.method.strongest_weight(other_weight)),
            strict=True,
        )
        for row, baseline in pairs:
            baseline = replace(baseline, row_weight=row.row_weight)
            more = moments + joint_moments(*methods, replace(row, baseline=baseline))
            intervals.append(normal_interval(*estimate(more), quantile))
    return *estimate(moments), float(np.min(intervals)), float(np.max(intervals))


@dataclass
class _WidestGaps:
    """The two pairs of weights whose difference is smallest and largest."""

    weights: Array

    def __post_init__(self) -> None:
        gaps = self.weights[:, 0] - self.weights[:, 1]
        self.weights = self.weights[[gaps.argmin(), gaps.argmax()]]

    @classmethod
    def of(cls, rows: WeightedRows) -> "_WidestGaps":
        return cls(np.column_stack([rows.weights, rows.baseline.weights]))

    def __add__(self, other: "_WidestGaps") -> "_WidestGaps":
        return _WidestGaps(np.vstack([self.weights, other.weights]))
