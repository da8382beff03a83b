"""Which interval to use, and what to do where it would mislead."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from skcrm._base.parameters import check_number, check_option
from skcrm._base.seeds import MAX_SEED
from skcrm._base.typing import Seed
from skcrm.evaluation._evidence import Evidence
from skcrm.evaluation._intervals.cressie_read import cressie_read_interval
from skcrm.evaluation._intervals.formulas import (
    bernstein_interval,
    beta_interval,
    bootstrap_interval,
    normal_interval,
)

_USE_MAX_WEIGHT = ("auto", "bernstein", "cressie_read")
_INTERVALS = (*_USE_MAX_WEIGHT, "beta", "bootstrap", "normal")
# A share of the losses' range below which a width or a difference is only rounding.
NEGLIGIBLE = 1e-7


class Bounds(NamedTuple):
    """An interval, and the name of what gave it."""

    lower: float
    upper: float
    name: str
    #: How far each bound was moved out for weights that the log never showed.
    widening: tuple[float, float] = (0.0, 0.0)


@dataclass(frozen=True)
class IntervalRule:
    """The user's settings for an interval, checked."""

    name: str
    confidence: float
    loss_range: Any = None
    max_weight: float | None = None
    n_resamples: int = 1000
    random_state: Seed = 0

    def __post_init__(self) -> None:
        check_option("interval", self.name, _INTERVALS)
        check_number("confidence", self.confidence, 0, 1, brackets="()")
        check_number("max_weight", self.max_weight, 1, brackets="[]", options=[None])
        check_number("n_resamples", self.n_resamples, 2, integer=True)
        if self.max_weight is not None and self.name not in _USE_MAX_WEIGHT:
            raise ValueError(
                f"interval={self.name!r} cannot allow for unseen weights. Leave "
                f"max_weight out, or choose one of {_USE_MAX_WEIGHT}."
            )
        if self.loss_range is not None:
            if np.shape(self.loss_range) != (2,):
                raise ValueError(
                    "loss_range must be a pair, the lowest and the highest possible "
                    f"loss; got {self.loss_range!r}."
                )
            low, high = self.loss_range
            check_number("loss_range[0]", low, brackets="()")
            check_number("loss_range[1]", high, low, brackets="()")

    @property
    def tail(self) -> float:
        """The chance with which each side may miss."""
        return (1 - self.confidence) / 2

    def bounds(self, evidence: Evidence) -> Bounds:
        """Return the interval for this evidence, or the beta one if it has no width.

        What the policy does otherwise on forced rows gets the lowest loss for the lower
        bound, and the highest for the upper one.
        """
        seen = evidence.summary.max_weight
        if self.max_weight is not None and seen > self.max_weight * (1 + 1e-6):
            raise ValueError(
                f"The log shows a weight of {seen:g}, above max_weight="
                f"{self.max_weight:g}. Pass the largest weight that could occur; to "
                "clip the weights, use M."
            )
        if (
            evidence.low == evidence.high
            or evidence.summary.quantile(self.tail) == np.inf
        ):
            return Bounds(-np.inf, np.inf, "unbounded")
        if not evidence.summary.unsupported_share:
            return self._supported(evidence)
        ends = evidence.with_cautious_range()
        best, worst = (
            self._supported(evidence.completed(loss, loss))
            for loss in (ends.low, ends.high)
        )
        name, risk = max(best.name, worst.name, key=len), evidence.estimate[0]
        widening = best.widening[0], worst.widening[1]
        return Bounds(min(best.lower, risk), max(worst.upper, risk), name, widening)

    def _supported(self, evidence: Evidence) -> Bounds:
        low, high = evidence.low, evidence.high
        name = self.name
        if name == "auto":
            name, evidence = "beta", evidence.with_cautious_range()
        lower, upper = self._plain(name, evidence)
        if upper - lower < NEGLIGIBLE * (high - low):
            name = "beta"
            lower, upper = self._plain(name, evidence)
        is_bounded = evidence.is_range_given or name == "bernstein"
        if is_bounded and lower < high and upper > low:
            lower, upper = max(lower, low), min(upper, high)
        unseen = np.inf if evidence.summary.lacks_weight else self.max_weight
        ends = lower, upper
        if self.name == "auto" and unseen is not None:
            wide = cressie_read_interval(evidence, self.tail, unseen)
            name, ends = "beta+cressie_read", (min(lower, wide[0]), max(upper, wide[1]))
        if share := evidence.summary.unseen_share:
            # The actions that the log never shows may have any loss.
            least, most = lower + share * (low - lower), upper + share * (high - upper)
            ends = min(ends[0], least), max(ends[1], most)
        widening = (
            (lower - ends[0], ends[1] - upper) if ends != (lower, upper) else (0, 0)
        )
        return Bounds(float(ends[0]), float(ends[1]), name, widening)

    def _plain(self, name: str, evidence: Evidence) -> tuple[float, float]:
        if name == "normal":
            return normal_interval(
                *evidence.estimate, evidence.summary.quantile(self.tail)
            )
        if name == "bootstrap":
            seed = check_random_state(self.random_state).randint(MAX_SEED)
            return bootstrap_interval(evidence, self.tail, self.n_resamples, seed)
        if name == "bernstein":
            return bernstein_interval(evidence, self.tail, self.max_weight)
        if name == "cressie_read":
            return cressie_read_interval(evidence, self.tail, self.max_weight or np.inf)
        return beta_interval(evidence, self.tail)
