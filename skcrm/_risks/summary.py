"""What the weights and losses of a log look like, before any estimate."""

from dataclasses import dataclass

import numpy as np

from skcrm._base.typing import Array
from skcrm._base.wording import advice
from skcrm._data.blocks import Blocks, Extremes
from skcrm._risks.overlap import FEW_ROWS, effective_size
from skcrm._risks.ratio import bessel_factor, moments_of, ratio_estimate
from skcrm._risks.rows import WeightedRows

# Sound multilabel policies reach held-out mean weights of a few hundredths.
_LEAST_MEAN_WEIGHT = 1e-3
_N_LEVELS = 12
# Propensities rounded to five digits move the mean weight by less than this.
_ROUNDING = 1e-4


class NoOverlapError(ValueError):
    """The log cannot judge a policy."""


@dataclass(frozen=True)
class Summary:
    """Totals and extremes over all rows that count."""

    n_rows: float
    #: The sum of the row weights: how many decisions the log stands for.
    n_decisions: float
    mean_loss: float
    mean_weight: float
    mean_weight_error: float
    effective_sample_size: float
    min_weight: float
    max_weight: float
    min_loss: float
    max_loss: float
    max_row_weight: float
    #: The mean weight that is left without the heaviest row.
    remaining_weight: float
    is_small: bool

    @property
    def weight_levels(self) -> list[float]:
        """Thresholds to try, from the largest weight down to 1."""
        return np.geomspace(max(self.max_weight, 1), 1, _N_LEVELS).tolist()

    @property
    def has_overlap(self) -> bool:
        """Whether the policy takes the logged actions often enough to be judged."""
        return self.mean_weight >= _LEAST_MEAN_WEIGHT

    @property
    def is_one_row(self) -> bool:
        """Whether one row holds the weight, and the others have next to none."""
        least = _LEAST_MEAN_WEIGHT * min(self.mean_weight, 1)
        return not self.is_small and self.remaining_weight < least

    @property
    def lacks_weight(self) -> bool:
        """Whether the mean weight is too far below 1 for chance."""
        return 1 - self.mean_weight > 3 * self.mean_weight_error + _ROUNDING

    @property
    def has_excess_weight(self) -> bool:
        """Whether the mean weight is too far above 1 for chance."""
        return self.mean_weight - 1 > 3 * self.mean_weight_error + _ROUNDING


def summarise(blocks: Blocks) -> Summary:
    """Pass once over one policy's blocks."""
    found = blocks.reduce(_totals_and_extremes)
    if found is None:
        raise ValueError("sample_weight is zero in every row. Let some row count.")
    moments, totals, ends = found
    n_present, n_rows, total_loss = totals.tolist()
    total, n_decisions, squares = moments[:3].tolist()
    mean_weight, error = ratio_estimate(moments)
    w_low, low, *_ = ends.low.tolist()
    w_high, high, max_row_weight, heaviest = ends.high.tolist()
    return Summary(
        n_rows=n_rows,
        n_decisions=n_decisions,
        mean_loss=total_loss / n_decisions,
        mean_weight=mean_weight,
        mean_weight_error=error * bessel_factor(n_rows),
        effective_sample_size=effective_size(total, squares),
        min_weight=w_low,
        max_weight=w_high,
        min_loss=low,
        max_loss=high,
        max_row_weight=max_row_weight,
        remaining_weight=(total - heaviest) / n_decisions,
        is_small=n_present < FEW_ROWS,
    )


def no_overlap_message(summary: Summary, name: str = "policy") -> str:
    """Say why the log cannot judge a policy."""
    cause = (
        "puts all its weight on one row"
        if summary.has_overlap
        else "almost never takes the logged actions"
    )
    remedy = advice(
        python="Keep it nearer the logger, with a smaller lam or a larger alpha, or "
        "log with more exploration.",
        command="Log more rows, with more exploration, and name the actions alike "
        "throughout.",
    )
    return (
        f"No overlap: the {name} {cause} (mean weight {summary.mean_weight:.3g}, where "
        f"1 is expected), so this log cannot judge it. {remedy}"
    )


def _totals_and_extremes(rows: WeightedRows) -> tuple[Array, Array, Extremes]:
    weighted, mass = terms = rows.mean_terms(rows.weights)
    n_rows = rows.counted(np.ones(len(rows))).sum()
    totals = np.array([len(rows), n_rows, rows.counted(mass) @ rows.losses])
    columns = rows.weights, rows.losses, mass, rows.counted(weighted)
    return moments_of(terms, rows.repeats), totals, Extremes.of(columns, axis=1)
