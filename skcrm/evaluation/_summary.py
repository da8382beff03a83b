"""What the weights and losses of a log look like, before any estimate."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._risks.effective_size import effective_size
from skcrm._risks.ips import ips_terms
from skcrm._risks.ratio import bessel_factor, ratio_estimate, ratio_sums
from skcrm.evaluation._blocks import Blocks, Rows

# Sound multilabel policies reach held-out mean weights of a few hundredths.
_LEAST_MEAN_WEIGHT = 1e-3
# Among fewer rows than this, one row may hold all the weight by chance.
_LEAST_ROWS_TO_COLLAPSE = 10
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
    def has_overlap(self) -> bool:
        """Whether the policy takes the logged actions often enough to be judged."""
        return self.mean_weight >= _LEAST_MEAN_WEIGHT

    @property
    def is_collapsed(self) -> bool:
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
    totals, peaks = blocks.reduce(_totals_and_peaks, _merge)
    sums, (n_present, n_rows, total_loss) = totals[:5], totals[5:].tolist()
    if not n_present:
        raise ValueError("sample_weight is zero in every row. Let some row count.")
    total, n_decisions, squares = sums[:3].tolist()
    mean_weight, error = ratio_estimate(sums)
    w_high, w_low, high, low, max_row_weight, heaviest = peaks.tolist()
    return Summary(
        n_rows=n_rows,
        n_decisions=n_decisions,
        mean_loss=total_loss / n_decisions,
        mean_weight=mean_weight,
        mean_weight_error=error * bessel_factor(n_rows),
        effective_sample_size=effective_size(total, squares),
        min_weight=-w_low,
        max_weight=w_high,
        min_loss=-low,
        max_loss=high,
        max_row_weight=max_row_weight,
        remaining_weight=(total - heaviest) / n_decisions,
        is_small=n_present < _LEAST_ROWS_TO_COLLAPSE,
    )


def no_overlap_message(summary: Summary, name: str = "policy") -> str:
    """Say why the log cannot judge a policy."""
    cause = (
        "puts all its weight on one row"
        if summary.has_overlap
        else "almost never takes the logged actions"
    )
    return (
        f"No overlap: the {name} {cause} (mean weight {summary.mean_weight:.3g}, where "
        "1 is expected), so this log cannot judge it. Keep it nearer the logger, with "
        "a smaller lam or a larger alpha, or log with more exploration."
    )


def _totals_and_peaks(rows: Rows) -> tuple[Array, Array]:
    w, losses = rows.weights, rows.losses
    ones = np.ones_like(w)
    weighted, mass = ips_terms(w, ones, rows.row_weight)
    sums = ratio_sums(weighted, mass, rows.repeats)
    others: list[Any] = [len(w), rows.counted(ones).sum(), rows.counted(mass) @ losses]
    rising = w, -w, losses, -losses, mass, rows.counted(weighted)
    return np.append(sums, others), np.array([v.max(initial=-np.inf) for v in rising])


def _merge(one: tuple[Array, Array], other: tuple[Array, Array]) -> tuple[Array, Array]:
    return one[0] + other[0], np.maximum(one[1], other[1])
