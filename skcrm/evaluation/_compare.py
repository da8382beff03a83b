"""A verdict on whether a policy beats the running one."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.special import ndtri

from skcrm._base.parameters import check_option
from skcrm._base.typing import Seed
from skcrm._data import Feedback
from skcrm._risks import make_risk
from skcrm.evaluation._estimate import judge
from skcrm.evaluation._intervals.paired import paired_difference
from skcrm.evaluation._intervals.rule import NEGLIGIBLE, IntervalRule
from skcrm.evaluation._report import Report, format_interval
from skcrm.evaluation._risk_estimate import RiskEstimate, alarms, describe, warn
from skcrm.evaluation._weighing import weigh

# The chance of a verdict that `rows_needed` plans for.
_POWER = 0.8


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
        Whether the interval lies below 0, above it, or around it.
    rows_needed : int or None
        If inconclusive, roughly how many rows in all would give a verdict four times
        in five, were the difference what it seems. None if more rows would not help.
    policy, baseline : RiskEstimate
        Each side on its own.
    notes : tuple of str
        All caveats, in words.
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
            "effective rows": f"{own.effective_sample_size:,.1f} of {own.n_rows:,.0f}",
        }
        if self.rows_needed is not None:
            figures["to settle it"] = (
                f"about {self.rows_needed:,} rows, if the difference is as estimated"
            )
        return f"Verdict: {self.verdict}", figures, self.notes


def compare(
    policy: Any,
    X: Any,
    feedback: Feedback,
    *,
    baseline: Any = None,
    method: str = "snips",
    M: float | None = None,
    greedy: bool = False,
    baseline_greedy: bool = False,
    confidence: float = 0.95,
    loss_range: tuple[float, float] | None = None,
    max_weight: float | None = None,
    s: float | None = None,
    eta: float | None = None,
    loss_model: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    random_state: Seed = 0,
) -> Comparison:
    """Tell whether a policy beats the logger, or another policy, on a held-out log.

    The interval is paired, so noise that both sides share cancels. It is the envelope
    of the normal intervals that one more row, of extreme weight and loss, would give.
    Where `estimate_risk` widens either side for unseen weights, it widens as much.

    Parameters
    ----------
    policy : fitted classifier or array-like
        As in `estimate_risk`.
    X : array-like, sparse matrix, Candidates or None
        The contexts.
    feedback : Feedback
        The logged actions, losses and propensities.
    baseline : fitted classifier or array-like, default=None
        The policy to beat. By default the logger, whose risk is the mean loss.
    method, M : str and float, default="snips" and None
        The estimator for both sides, as in `estimate_risk`.
    greedy, baseline_greedy : bool, default=False
        Judge that side's most likely action, not its distribution. For the logger's,
        pass its model or table: None will not do.
    confidence : float, default=0.95
        The two-sided level of the interval.
    loss_range, max_weight, s, eta, loss_model : default=None
        As in `estimate_risk`.
    sample_weight, groups : array-like of shape (n_rows,), default=None
        As in `estimate_risk`.
    random_state : int, RandomState instance or None, default=0
        Seeds the folds of a loss model.

    Returns
    -------
    Comparison
        The difference, its interval and the verdict.

    Examples
    --------
    >>> from skcrm import Feedback
    >>> from skcrm.evaluation import compare
    >>> feedback = Feedback([0, 1] * 50, [-1, 0] * 50, [0.5] * 100)
    >>> compare([0.9, 0.1] * 50, None, feedback).verdict
    'better'
    """
    estimator = make_risk(method, M, s, eta, loss_model)
    check_option("greedy", greedy, (False, True))
    check_option("baseline_greedy", baseline_greedy, (False, True))
    rule = IntervalRule("auto", confidence, loss_range, max_weight)
    blocks = weigh(
        {"policy": policy, "baseline": baseline},
        X,
        feedback,
        greedy=(greedy, baseline_greedy),
        needs_model=estimator.needs_model,
        loss_model=loss_model,
        sample_weight=sample_weight,
        groups=groups,
        random_state=random_state,
    )
    own = judge(policy, "policy", blocks, estimator, loss_range)
    baseline_blocks = blocks.map(attrgetter("baseline"))
    other = judge(baseline, "baseline", baseline_blocks, estimator, loss_range)
    own_bounds = rule.bounds(own)
    # The logger has no unseen weights: all of its own are 1.
    other_rule = IntervalRule("beta", confidence, loss_range)
    other_rule = other_rule if baseline is None else rule
    other_bounds = other_rule.bounds(other)
    difference, error, lower, upper = paired_difference(own, other, rule.tail)
    lower -= own_bounds.widening[0] + other_bounds.widening[1]
    upper += own_bounds.widening[1] + other_bounds.widening[0]

    zero = NEGLIGIBLE * (own.high - own.low)
    verdict = "better" if upper < -zero else "worse" if lower > zero else "inconclusive"
    rows_needed = None
    lacks_weight = own.summary.lacks_weight or other.summary.lacks_weight
    if verdict == "inconclusive" and abs(difference) > zero and not lacks_weight:
        margin = upper - difference if difference < 0 else difference - lower
        rows_needed = _rows_needed(own.summary.n_rows, difference, margin, rule.tail)

    warn(_of_both(alarms(own, own_bounds), alarms(other, other_bounds)))
    estimates = (
        describe(own, rule, own_bounds),
        describe(other, other_rule, other_bounds),
    )
    notes = tuple(_of_both(estimates[0].notes, estimates[1].notes))
    figures = difference, error, lower, upper, confidence
    return Comparison(*figures, verdict, rows_needed, *estimates, notes)


def _rows_needed(
    n_rows: float, difference: float, margin: float, tail: float
) -> int | None:
    """Scale the margin by ``1/√n``, and round to two digits."""
    growth = (margin / difference * (1 - ndtri(_POWER) / ndtri(tail))) ** 2
    return int(float(f"{n_rows * growth:.2g}")) if np.isfinite(growth) else None


def _of_both(own: Iterable[str], other: Iterable[str]) -> list[str]:
    notes = list(own)
    return notes + [f"Baseline: {note}" for note in other if note not in notes]
