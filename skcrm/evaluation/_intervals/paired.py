"""The difference between two policies' risks on the same rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skcrm._base.typing import Array
from skcrm._risks import Risk
from skcrm._risks.ratio import count_terms, moments_of, ratio_estimate
from skcrm._risks.rows import WeightedRows
from skcrm.evaluation._evidence import Evidence
from skcrm.evaluation._intervals.formulas import normal_interval


def joint_moments(own: Risk, other: Risk, rows: WeightedRows) -> Array:
    """Return the moments of the rows' terms, followed by their baseline's."""
    terms = own.centred_terms(rows), other.centred_terms(rows.baseline)
    return moments_of(np.vstack(terms), rows.repeats)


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

    With rare events, a plain paired interval trusts that the heavy rows it has not
    seen an event on never have one. So each bound allows for one more row: where the
    policies disagree most, in either direction, with the lowest or the highest loss.
    """
    joint = partial(joint_moments, own.method, other.method)
    n_own = count_terms(own.moments) // 2
    estimate = partial(paired_estimate, own.method, other.method, n_own=n_own)
    moments = own.blocks.reduce(joint)
    if own.low == own.high or own.summary.n_rows < 2:
        return *estimate(moments), -np.inf, np.inf
    intervals = [normal_interval(*estimate(moments), tail)]
    for weight, other_weight in own.blocks.reduce(_WidestGaps.of).weights:
        pairs = zip(
            own.extreme_rows(own.method.strongest_weight(weight)),
            other.extreme_rows(other.method.strongest_weight(other_weight)),
            strict=True,
        )
        for row, baseline in pairs:
            more = moments + joint(replace(row, baseline=baseline))
            intervals.append(normal_interval(*estimate(more), tail))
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
