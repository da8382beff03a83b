"""A verdict on whether a policy beats the running one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.special import ndtri

from skcrm._base.parameters import check_option
from skcrm._base.typing import Seed
from skcrm._data import Feedback
from skcrm._risks import make_risk
from skcrm._risks.summary import NoOverlapError
from skcrm._spaces.reading import Caveat
from skcrm.evaluation._audit.contradiction import find_contradiction
from skcrm.evaluation._doubts import alarms, contradicts_policy, misreadings, warn
from skcrm.evaluation._estimate import judge
from skcrm.evaluation._evidence import Evidence
from skcrm.evaluation._intervals.paired import paired_difference
from skcrm.evaluation._intervals.rule import NEGLIGIBLE, IntervalRule
from skcrm.evaluation._report import Report, format_interval
from skcrm.evaluation._risk_estimate import RiskEstimate, describe
from skcrm.evaluation._weighing import weigh

# The chance of a verdict that `rows_needed` plans for.
_POWER = 0.8
_WITHHELD = (
    "No verdict is given: the log shows far more importance weight than chance allows, "
    "so these figures cannot be trusted."
)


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
    keep_certain: bool = False,
    assume: str | None = None,
    logger: Any = None,
    bandwidth: float | str = "auto",
) -> Comparison:
    """Tell whether a policy beats the logger, or another policy, on a held-out log.

    The interval is paired, so noise that both sides share cancels. It is the envelope
    of the normal intervals that one more row, of extreme weight and loss, would give.
    Where `estimate_risk` widens either side for unseen weights, it widens as much.

    No verdict is given against the evidence: if the log shows far more weight than
    chance allows, overall, on one action or in one region of `X`, the result is
    "inconclusive" and a note names the likely cause.

    Parameters
    ----------
    policy : fitted model, FixedPolicy, callable or array-like
        As in `estimate_risk`.
    X : array-like, sparse matrix, Candidates or None
        The contexts.
    feedback : Feedback
        The logged actions, losses and propensities.
    baseline : the same kinds as policy, default=None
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
    keep_certain : bool, default=False
        As in `estimate_risk`, for both sides.
    assume, logger, bandwidth : default=None, None and "auto"
        As in `estimate_risk`. Because a kernel is biased, a verdict on a smoothed
        policy has to hold at half the bandwidth too.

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
    weigh_both = partial(
        weigh,
        {"policy": policy, "baseline": baseline},
        X,
        feedback,
        greedy=(greedy, baseline_greedy),
        needs_model=estimator.needs_model,
        loss_model=loss_model,
        sample_weight=sample_weight,
        groups=groups,
        keep_certain=keep_certain,
        assume=assume,
        logger=logger,
        bandwidth=bandwidth,
        random_state=random_state,
    )

    def judge_both(**options: Any) -> tuple[Evidence, Evidence]:
        blocks = weigh_both(**options)
        own = judge(policy, "policy", blocks, estimator, loss_range)
        blocks = blocks.map(attrgetter("baseline"))
        return own, judge(baseline, "baseline", blocks, estimator, loss_range)

    own, other = judge_both()
    misread = (
        misreadings(policy, X, feedback, own),
        misreadings(baseline, X, feedback, other),
    )
    contradiction = find_contradiction(X, feedback, sample_weight, groups)
    # The logger has no unseen weights: all of its own are 1.
    other_rule = (
        IntervalRule("beta", confidence, loss_range) if baseline is None else rule
    )
    result, doubts = reach_verdict(
        own, other, (rule, other_rule), contradiction, misread
    )
    caveat = own.caveat or other.caveat
    if caveat and caveat.stricter and result.verdict != "inconclusive":
        try:
            sides = judge_both(**caveat.stricter)
            second = reach_verdict(*sides, (rule, other_rule), None)[0].verdict
        except NoOverlapError:
            second = "inconclusive"
        if second != result.verdict:
            result = _withdrawn(result, caveat)
    warn(doubts)
    return result


def reach_verdict(
    own: Evidence,
    other: Evidence,
    rules: tuple[IntervalRule, IntervalRule],
    contradiction: str | None,
    misread: tuple[list[str], list[str]] = ([], []),
) -> tuple[Comparison, list[str]]:
    """Compare two sides, and return the result with the doubts that deserve a warning.

    The rows of `own` hold those of `other` as their baseline.
    """
    sides, tail = (own, other), rules[0].tail
    bounds = [rule.bounds(side) for rule, side in zip(rules, sides, strict=True)]
    difference, error, lower, upper = paired_difference(own, other, tail)
    lower -= bounds[0].widening[0] + bounds[1].widening[1]
    upper += bounds[0].widening[1] + bounds[1].widening[0]
    doubts = [alarms(sides[i], bounds[i].name) + misread[i] for i in (0, 1)]
    estimates = [describe(sides[i], rules[i], bounds[i], doubts[i]) for i in (0, 1)]

    objections = [contradiction] if contradiction else []
    if objections or any(map(contradicts_policy, sides)):
        objections.insert(0, _WITHHELD)
    zero = NEGLIGIBLE * (own.high - own.low)
    verdict = "better" if upper < -zero else "worse" if lower > zero else "inconclusive"
    rows_needed = None
    if objections:
        verdict = "inconclusive"
    elif verdict == "inconclusive" and not any(s.summary.lacks_weight for s in sides):
        rows_needed = _rows_needed(own, other, difference, (lower, upper), tail)
    notes = tuple(objections + _of_both(estimates[0].notes, estimates[1].notes))
    figures = difference, error, lower, upper, rules[0].confidence, verdict, rows_needed
    result = Comparison(
        *figures, estimates[0], estimates[1], notes, own.summary.n_groups
    )
    return result, objections + _of_both(*doubts)


def _withdrawn(result: Comparison, caveat: Caveat) -> Comparison:
    options = ", ".join(f"{name}={v:.3g}" for name, v in caveat.stricter.items())
    note = (
        f'These figures say "{result.verdict}", but that does not hold with {options}, '
        "which has less bias. So no verdict is given. More rows may settle it."
    )
    return replace(result, verdict="inconclusive", notes=(note, *result.notes))


def _rows_needed(
    own: Evidence,
    other: Evidence,
    difference: float,
    ends: tuple[float, float],
    tail: float,
) -> int | None:
    """Scale the margin by ``1/√n``, and round to two digits."""
    margin = ends[1] - difference if difference < 0 else difference - ends[0]
    # No number of rows shrinks what is allowed for on forced ones.
    to_worst, to_best = own.high - own.estimate[0], own.estimate[0] - own.low
    own_reach, other_reach = (
        (to_worst, to_best) if difference < 0 else (to_best, to_worst)
    )
    fixed = own.summary.unsupported_share * own_reach
    fixed += other.summary.unsupported_share * other_reach
    gap = abs(difference) - fixed
    if gap <= NEGLIGIBLE * (own.high - own.low):
        return None
    growth = ((margin - fixed) / gap * (1 - ndtri(_POWER) / ndtri(tail))) ** 2
    n_rows = own.summary.n_rows * growth
    return int(float(f"{n_rows:.2g}")) if np.isfinite(n_rows) else None


def _of_both(own: Iterable[str], other: Iterable[str]) -> list[str]:
    notes = list(own)
    return notes + [f"Baseline: {note}" for note in other if note not in notes]
