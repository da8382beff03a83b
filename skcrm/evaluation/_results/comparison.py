"""The result of `compare`."""

from collections.abc import Iterable
from dataclasses import dataclass

from skcrm.evaluation._results.base import Report, format_interval
from skcrm.evaluation._results.risk_estimate import RiskEstimate


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    """How a policy's risk differs from a baseline's on the same log.

    Attributes
    ----------
    difference, std_error : float
        The policy's risk minus the baseline's, so negative is better, and the paired
        standard error.
    lower, upper : float
        The interval on the difference.
    confidence : float
        Its two-sided level.
    verdict : {"better", "worse", "inconclusive"}
        Whether the interval lies below 0, above it, or around it. It is also
        inconclusive where the log contradicts the propensities or the policy.
    rows_needed : int or None
        If inconclusive, roughly how many rows in all would give a verdict four times
        in five, were the difference what it seems and new groups like the present ones.
        None if more rows would not help.
    policy, baseline : RiskEstimate
        Each side on its own.
    notes : tuple of str
        All caveats, in words.
    n_groups : int or None
        The number of groups, if `groups` was given.
    """

    __module__ = "skcrm.evaluation"

    difference: float
    std_error: float
    lower: float
    upper: float
    confidence: float
    verdict: str
    rows_needed: int | None
    policy: RiskEstimate
    baseline: RiskEstimate
    notes: tuple[str, ...]
    n_groups: int | None = None

    def _layout(self) -> tuple[str, dict[str, str], Iterable[str]]:
        level, own, other = self.confidence, self.policy, self.baseline
        figures = {
            "difference": format_interval(
                self.difference, self.lower, self.upper, level
            ),
            "policy's risk": format_interval(own.risk, own.lower, own.upper, level),
            "baseline's risk": format_interval(
                other.risk, other.lower, other.upper, level
            ),
            "effective rows": own._describe_rows(),
        }
        if self.rows_needed is not None:
            groups = "" if self.n_groups is None else " in groups like these"
            figures["to settle it"] = (
                f"about {self.rows_needed:,} rows{groups}, if the difference is as "
                "estimated"
            )
        return f"Verdict: {self.verdict}", figures, self.notes
