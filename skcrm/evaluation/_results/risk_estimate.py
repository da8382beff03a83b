"""The result of `estimate_risk`, and the caveats that go with it."""

from collections.abc import Iterable
from dataclasses import dataclass

from skcrm._spaces.reading import Caveat
from skcrm.evaluation._doubts import (
    describe_few_groups,
    describe_heavy_tail,
    describe_unseen,
)
from skcrm.evaluation._evidence import Evidence
from skcrm.evaluation._intervals.rule import NEGLIGIBLE, Bounds, IntervalRule
from skcrm.evaluation._results.base import Report, format_interval


@dataclass(frozen=True, repr=False)
class RiskEstimate(Report):
    """A policy's expected loss as a log tells it, and how far to trust that.

    Attributes
    ----------
    risk, std_error : float
        The estimate and its standard error.
    lower, upper : float
        The interval.
    confidence : float
        Its two-sided level.
    method, interval : str
        The estimator, and the interval that was used in the end.
    settings : dict
        The threshold ``M``, ``s`` or ``eta``, and any ``bandwidth``, whether
        given or chosen.
    n_rows : float
        The number of rows, counting repeats.
    mean_weight, max_weight : float
        Of the importance weights, before clipping. The mean should be near 1.
    effective_sample_size : float
        ``(Σw)² / Σw²``: how many equally weighted rows would be as precise.
    ignores_bias : bool
        Whether the estimator has a bias that the interval does not allow for.
    outside_loss_range : bool
        Whether `risk` is a value that no policy can have. It is never clamped.
    notes : tuple of str
        All caveats, in words.
    n_groups : int or None
        The number of groups, if `groups` was given.
    unsupported_share : float
        The share of the policy's decisions that depart from one of propensity 1. The
        interval allows for any loss on them.
    """

    __module__ = "skcrm.evaluation"

    risk: float
    std_error: float
    lower: float
    upper: float
    confidence: float
    method: str
    interval: str
    settings: dict[str, float]
    n_rows: float
    mean_weight: float
    max_weight: float
    effective_sample_size: float
    ignores_bias: bool
    outside_loss_range: bool
    notes: tuple[str, ...]
    n_groups: int | None = None
    unsupported_share: float = 0.0

    def _layout(self) -> tuple[str, dict[str, str], Iterable[str]]:
        shown = format_interval(self.risk, self.lower, self.upper, self.confidence)
        settings = "".join(f", {k}={v:.3g}" for k, v in self.settings.items())
        figures = {
            "method": f"{self.method}{settings}; {self.interval} interval",
            "standard error": f"{self.std_error:.3g}",
            "weights": f"mean {self.mean_weight:.3f}, largest {self.max_weight:.4g}",
            "effective rows": self._describe_rows(),
        }
        return f"Risk {shown}", figures, self.notes

    def _describe_rows(self) -> str:
        groups = "" if self.n_groups is None else f", in {self.n_groups:,} groups"
        return f"{self.effective_sample_size:,.1f} of {self.n_rows:,.0f}{groups}"


def describe(
    evidence: Evidence, rule: IntervalRule, bounds: Bounds, alarms: list[str]
) -> RiskEstimate:
    """Put the figures and their caveats together, with the `alarms` first."""
    summary, method = evidence.summary, evidence.method
    risk, error = evidence.estimate
    low, high = evidence.low, evidence.high
    slack = NEGLIGIBLE * (high - low) + 1e-12 * abs(risk)
    is_outside = not low - slack <= risk <= high + slack
    # The Cressie-Read interval is built on the raw weights, whatever the method.
    bias = None if bounds.name == "cressie_read" else method.bias(summary.max_weight)
    notes = (
        alarms
        + describe_unseen(evidence)
        + describe_few_groups(evidence)
        + describe_heavy_tail(evidence)
    )
    if is_outside:
        notes.append(
            f"The estimate lies outside the losses' range, {low:g} to {high:g}. It is "
            "not clamped; method='snips' always stays inside."
        )
    if bias:
        notes.append(f"The interval ignores the bias from {bias}.")
    notes += method.notes
    caveat = evidence.caveat or Caveat("")
    notes += filter(None, [caveat.note])
    if bounds.name == "beta" and rule.name not in ("auto", "beta"):
        notes.append(f"The {rule.name} interval had no width, so this is the beta one.")
    return RiskEstimate(
        risk=risk,
        std_error=error,
        lower=bounds.lower,
        upper=bounds.upper,
        confidence=rule.confidence,
        method=method.name,
        interval=bounds.name,
        settings={**method.settings, **caveat.settings},
        n_rows=summary.n_rows,
        mean_weight=summary.mean_weight,
        max_weight=summary.max_weight,
        effective_sample_size=summary.effective_sample_size,
        ignores_bias=bias is not None or caveat.ignores_bias,
        outside_loss_range=is_outside,
        notes=tuple(notes),
        n_groups=summary.n_groups,
        unsupported_share=summary.unsupported_share,
    )
