"""A policy and its baseline, weighed once, and the verdicts that follow."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.special import ndtri

from skcrm._base.parameters import check_option
from skcrm._base.typing import Array
from skcrm._data import Feedback
from skcrm._data.blocks import Blocks
from skcrm._risks import make_risk
from skcrm._risks.summary import NoOverlapError
from skcrm._spaces.reading import Caveat
from skcrm.evaluation._audit.contradiction import find_contradiction
from skcrm.evaluation._doubts import alarms, contradicts_policy, misreadings
from skcrm.evaluation._estimate import judge
from skcrm.evaluation._evidence import Evidence
from skcrm.evaluation._intervals.paired import paired_difference
from skcrm.evaluation._intervals.rule import NEGLIGIBLE, IntervalRule
from skcrm.evaluation._results.comparison import Comparison
from skcrm.evaluation._results.risk_estimate import RiskEstimate, describe
from skcrm.evaluation._weighing import weigh

# The chance of a verdict that `rows_needed` plans for.
_POWER = 0.8
# A verdict through a kernel is checked at these multiples of its bandwidth.
_NARROWER, _WIDER = 0.5, 1.5
_WITHHELD = (
    "No verdict is given: the log shows far more importance weight than chance allows, "
    "so these figures cannot be trusted."
)


class PairedEvaluation:
    """The arguments of `compare`, with the work that several verdicts can share."""

    def __init__(
        self,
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
        **weighing: Any,
    ) -> None:
        self.risk = make_risk(method, M, s, eta, weighing.get("loss_model"))
        check_option("greedy", greedy, (False, True))
        check_option("baseline_greedy", baseline_greedy, (False, True))
        self.rule = IntervalRule("auto", confidence, loss_range, max_weight)
        self._policies = {"policy": policy, "baseline": baseline}
        self._greedy, self._log = (greedy, baseline_greedy), (X, feedback)
        # All policies that are weighed here share one cross-fitted loss model.
        self._weighing = {
            "needs_model": self.risk.needs_model,
            "self_normalised": self.risk.self_normalised,
            "models": {},
            **weighing,
        }
        self._blocks = self._weigh(self._policies, self._greedy)
        self.sides = self._judge(self._blocks, self.rule)
        self._misread = (
            misreadings(policy, X, feedback, self.sides[0]),
            misreadings(baseline, X, feedback, self.sides[1]),
        )
        self._contradiction = find_contradiction(
            X, feedback, weighing.get("sample_weight"), weighing.get("groups")
        )

    def decide(self) -> tuple[Comparison, list[str]]:
        """Return the verdict on all rows, and the doubts that deserve a warning."""
        return self._decide(self.sides, self.rule, lambda blocks: blocks)

    def decide_within(self, is_chosen: Array, confidence: float) -> Comparison:
        """Return the verdict on some rows, which may lack the log's extreme losses."""
        if (repeats := self._weighing.get("sample_weight")) is not None:
            is_chosen = is_chosen[
                np.broadcast_to(np.ravel(repeats), len(is_chosen)) > 0
            ]
        if not is_chosen.any():
            raise NoOverlapError("None of these rows counts.")

        def narrow(blocks: Blocks) -> Blocks:
            return blocks.map(lambda rows: rows.take(is_chosen))

        low = min(side.low for side in self.sides)
        high = max(side.high for side in self.sides)
        loss_range = (low, high) if low < high else None
        rule = replace(self.rule, confidence=confidence, loss_range=loss_range)
        return self._decide(self._judge(narrow(self._blocks), rule), rule, narrow)[0]

    def weigh_other(self, other: Any) -> Evidence:
        """Return the evidence on one more policy."""
        blocks = self._weigh({"baseline": other}, (False,))
        return judge(other, "baseline", blocks, self.risk, self.rule.loss_range)

    def estimate_other(self, other: Any) -> RiskEstimate:
        """Return the risk of one more policy."""
        evidence = self.weigh_other(other)
        bounds = self.rule.bounds(evidence)
        return describe(evidence, self.rule, bounds, alarms(evidence, bounds.name))

    def decide_against(self, other: Evidence, confidence: float) -> Comparison:
        """Return the verdict against that policy. The rows must be in memory."""
        rival: Any = other.blocks
        blocks = self._blocks.map(lambda rows: replace(rows, baseline=rival.whole))
        own, rule = (
            replace(self.sides[0], blocks=blocks),
            replace(self.rule, confidence=confidence),
        )
        return _reach_verdict(own, other, (rule, rule), self._contradiction)[0]

    def _weigh(
        self, policies: dict[str, Any], greedy: tuple[bool, ...], **changes: Any
    ) -> Blocks:
        return weigh(policies, *self._log, greedy=greedy, **self._weighing | changes)

    @cached_property
    def _other_widths(self) -> list[Blocks]:
        """The rows under narrower and under wider settings than the caveat's."""
        caveat: Any = self.sides[0].caveat or self.sides[1].caveat
        changes = (
            {name: factor * width for name, width in caveat.settings.items()}
            for factor in (_NARROWER, _WIDER)
        )
        return [self._weigh(self._policies, self._greedy, **c) for c in changes]

    def _judge(self, blocks: Blocks, rule: IntervalRule) -> tuple[Evidence, Evidence]:
        sides = blocks, blocks.map(attrgetter("baseline"))
        own, other = (
            judge(policy, name, side, self.risk, rule.loss_range)
            for (name, policy), side in zip(self._policies.items(), sides, strict=True)
        )
        return own, other

    def _decide(
        self,
        sides: tuple[Evidence, Evidence],
        rule: IntervalRule,
        narrow: Callable[[Blocks], Blocks],
    ) -> tuple[Comparison, list[str]]:
        rules = rule, rule
        if self._policies["baseline"] is None:
            # The logger has no unseen weights: all of its own are 1.
            rules = rule, IntervalRule("beta", rule.confidence, rule.loss_range)
        result, doubts = _reach_verdict(
            *sides, rules, self._contradiction, self._misread
        )
        caveat = sides[0].caveat or sides[1].caveat
        if caveat and caveat.settings and result.verdict != "inconclusive":
            try:
                narrower, wider = (
                    _reach_verdict(*self._judge(narrow(blocks), rule), rules, None)[0]
                    for blocks in self._other_widths
                )
                holds = _is_confirmed(result, narrower, wider)
            except NoOverlapError:
                holds = False
            if not holds:
                result = _withdrawn(result, caveat)
        return result, doubts


def _reach_verdict(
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


def _is_confirmed(result: Comparison, narrower: Comparison, wider: Comparison) -> bool:
    """Tell whether a verdict holds under a narrower kernel, with room for its bias.

    Narrowing alone leaves too much where the bias is large, as at an end of the logged
    range. The room is the bias if it grows in proportion to the bandwidth, at the rate
    that widening shows. A longer step would reach past nearby bends of the loss.
    """
    is_better = result.verdict == "better"
    sign, end = (-1, narrower.upper) if is_better else (1, narrower.lower)
    room = sign * (wider.difference - result.difference) / (_WIDER - 1)
    return narrower.verdict == result.verdict and sign * end > room


def _withdrawn(result: Comparison, caveat: Caveat) -> Comparison:
    options = ", ".join(f"{k}={_NARROWER * v:.3g}" for k, v in caveat.settings.items())
    note = (
        f'These figures say "{result.verdict}", but that does not hold with {options} '
        "and room for its bias. So no verdict is given. More rows may settle it."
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
