"""The result of `estimate_risk`, and the caveats that go with it."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass

from skcrm._base.wording import advice
from skcrm._risks.overlap import FEW_ROWS
from skcrm.evaluation._evidence import Evidence
from skcrm.evaluation._intervals.rule import NEGLIGIBLE, Bounds, IntervalRule
from skcrm.evaluation._report import Report, format_interval
from skcrm.exceptions import OverlapWarning

RANGE_REMEDY = "Pass loss_range=(lowest, highest), such as (-1, 0) for clicks."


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
        The threshold ``M``, ``s`` or ``eta``, whether given or chosen.
    n_rows : float
        The number of rows, counting repeats.
    mean_weight, max_weight : float
        Of the importance weights, before clipping. The mean should be near 1.
    effective_sample_size : float
        ``(Σw)² / Σw²``: roughly how many rows the estimate rests on.
    ignores_bias : bool
        Whether the estimator has a bias that the interval does not allow for.
    outside_loss_range : bool
        Whether `risk` is a value that no policy can have. It is never clamped.
    notes : tuple of str
        All caveats, in words.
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

    def _layout(self) -> tuple[str, dict[str, str], Iterable[str]]:
        shown = format_interval(self.risk, self.lower, self.upper, self.confidence)
        settings = "".join(f", {k}={v:.3g}" for k, v in self.settings.items())
        effective = self.effective_sample_size
        figures = {
            "method": f"{self.method}{settings}; {self.interval} interval",
            "standard error": f"{self.std_error:.3g}",
            "weights": f"mean {self.mean_weight:.3f}, largest {self.max_weight:.4g}",
            "effective rows": f"{effective:,.1f} of {self.n_rows:,.0f}",
        }
        return f"Risk {shown}", figures, self.notes


def describe(evidence: Evidence, rule: IntervalRule, bounds: Bounds) -> RiskEstimate:
    """Put the figures and their caveats together."""
    summary, method = evidence.summary, evidence.method
    risk, error = evidence.estimate
    low, high = evidence.low, evidence.high
    slack = NEGLIGIBLE * (high - low) + 1e-12 * abs(risk)
    is_outside = not low - slack <= risk <= high + slack
    # The Cressie-Read interval is built on the raw weights, whatever the method.
    bias = None if bounds.name == "cressie_read" else method.bias(summary.max_weight)
    notes = alarms(evidence, bounds)
    if is_outside:
        notes.append(
            f"The estimate lies outside the losses' range, {low:g} to {high:g}. It is "
            "not clamped; method='snips' always stays inside."
        )
    if bias:
        notes.append(f"The interval ignores the bias from {bias}.")
    notes += method.notes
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
        settings=method.settings,
        n_rows=summary.n_rows,
        mean_weight=summary.mean_weight,
        max_weight=summary.max_weight,
        effective_sample_size=summary.effective_sample_size,
        ignores_bias=bias is not None,
        outside_loss_range=is_outside,
        notes=tuple(notes),
    )


def alarms(evidence: Evidence, bounds: Bounds) -> list[str]:
    """Return the caveats that deserve a warning."""
    summary, found = evidence.summary, []
    if evidence.low == evidence.high:
        found.append(
            f"Every logged loss is {evidence.low:g}, so nothing bounds the interval. "
            + advice(
                python=RANGE_REMEDY,
                command="Log more rows, until their outcomes differ.",
            )
        )
    mean = f"The mean weight is {summary.mean_weight:.4g}, too far"
    if summary.lacks_weight:
        remedy = (
            "The interval allows for any loss on those."
            if "cressie_read" in bounds.name
            else "The interval does not allow for that; interval='auto' does."
        )
        found.append(
            f"{mean} below 1 for chance: the policy takes actions that the log rarely "
            f"or never shows. {remedy}"
        )
    if summary.has_excess_weight:
        found.append(
            f"{mean} above 1 for chance. Either the policy was fitted to these rows, "
            "so use held-out ones, or the propensities are wrong, so run check_log."
        )
    if summary.effective_sample_size < FEW_ROWS:
        found.append(
            f"The effective sample size is only {summary.effective_sample_size:.3g}. "
            "Collect more rows, or keep the policy nearer the logger."
        )
    return found


def warn(messages: list[str]) -> None:
    """Issue one warning, at the caller of the public function that calls this."""
    if messages:
        warnings.warn(" ".join(messages), OverlapWarning, stacklevel=3)
