"""A policy against the logger, against every single action, and by segment."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data import Feedback, chunks
from skcrm._risks.summary import NoOverlapError
from skcrm._spaces import infer_space
from skcrm._spaces.fixed import FixedPolicy
from skcrm._spaces.policy import as_policy
from skcrm.evaluation._decision.outcome import Outcome
from skcrm.evaluation._decision.result import PolicyReport
from skcrm.evaluation._decision.segments import read_segments
from skcrm.evaluation._decision.sentences import count, is_well_judged
from skcrm.evaluation._doubts import warn
from skcrm.evaluation._paired_evaluation import PairedEvaluation
from skcrm.evaluation._results.comparison import Comparison
from skcrm.evaluation._weighing import check_feedback

# Each takes a pass over the log.
_MOST_COMPARED = 1000
_NO_SINGLE_ACTIONS = (
    "Single actions are left out: these decisions are not a choice among a fixed set "
    "of actions, so there is no short list of actions to give to everyone."
)


def policy_report(
    policy: Any,
    X: Any,
    feedback: Feedback,
    *,
    segments: Any = None,
    outcome: str | None = None,
    higher_is_better: bool = False,
    **options: Any,
) -> PolicyReport:
    """Tell who gets what under a policy, and whether personalising pays.

    A policy may beat the logger only because it drops a poor action. The report
    therefore also compares it with giving each action to all rows. For label sets,
    `Candidates`, rankings and continuous actions, it leaves those out and says so.

    Parameters
    ----------
    policy, X, feedback
        As in `compare`, but in memory. Use rows that the policy was not fitted to.
    segments : column name or array-like of shape (n_rows,), default=None
        Also compare with the logger within each value of this column of `X`, or of
        these values. Over 100 distinct numbers are cut into five ranges.
    outcome : str, default=None
        What to call the outcome in print, such as ``"visits"``.
    higher_is_better : bool, default=False
        Whether the losses are the negative of that outcome, as for rewards.
    **options
        Those of `compare` other than the baseline, such as `method` and `groups`.

    Returns
    -------
    PolicyReport
        The shares, the single actions' risks and the verdicts.

    Examples
    --------
    >>> from skcrm import Feedback
    >>> from skcrm.evaluation import policy_report
    >>> feedback = Feedback(["mail", "none"] * 50, [-1, 0, 0, 0] * 25, 0.5)
    >>> report = policy_report("mail", None, feedback)
    >>> report.versus_logger.verdict, report.versus_best_action.verdict
    ('better', 'inconclusive')
    """
    check_feedback(feedback)
    for name, rows in {"X": X, "policy": policy, "feedback": feedback.losses}.items():
        chunks.refuse_lazy(rows, name)
    named = Outcome.of(outcome, higher_is_better)
    segment_name, masks = read_segments(segments, X, len(feedback))
    paired = PairedEvaluation(policy, X, feedback, baseline=None, **options)
    versus_logger, doubts = paired.decide()
    warn(doubts)

    shares: dict[Any, float] = {}
    comparisons, best, versus_best, notes = {}, None, None, [_NO_SINGLE_ACTIONS]
    if logged := infer_space(X, feedback).single_actions:
        shares, classes = _action_shares(policy, X, feedback, options)
    if len(logged) > _MOST_COMPARED:
        notes = [f"Single actions are left out: there are over {_MOST_COMPARED:,}."]
    elif logged:
        singles = _SingleActions(paired, feedback, classes)
        comparisons = singles.compare_each(logged)
        best, versus_best, notes = singles.find_best(comparisons, {*shares, *logged})
    by_segment, segment_notes = _compare_segments(paired, masks)
    return PolicyReport(
        versus_logger=versus_logger,
        versus_best_action=versus_best,
        best_action=best,
        action_shares=shares,
        action_risks={action: each.baseline for action, each in comparisons.items()},
        segments=by_segment,
        segment_name=segment_name,
        outcome=named.name,
        higher_is_better=named.higher_is_better,
        notes=(*notes, *segment_notes),
    )


def _action_shares(
    policy: Any, X: Any, feedback: Feedback, options: dict[str, Any]
) -> tuple[dict[Any, float], list[Any] | None]:
    """Return each action's share of the decisions, and the policy's own actions."""
    if policy is None:
        distribution = infer_space(X, feedback).point_mass(feedback.actions)
    else:
        checked = as_policy(policy, greedy=options.get("greedy", False))
        distribution = checked.on_log(X, feedback).distribution(X, feedback)
    distribution = distribution.including(feedback.actions)
    if (space := distribution.space) is None:  # Only the logged actions' chances.
        return {}, None
    table, masses = distribution.table(), np.ones(len(feedback))
    if options.get("keep_certain"):
        as_logged = space.point_mass(feedback.actions).table()
        table = np.where(np.reshape(feedback.is_certain, (-1, 1)), as_logged, table)
    for factor in (feedback.row_weight, options.get("sample_weight")):
        masses = masses * (1 if factor is None else np.ravel(factor))
    shares = np.average(table, axis=0, weights=masses).tolist()
    return dict(zip(space.single_actions, shares, strict=True)), space.column_names


class _SingleActions:
    """Compares a policy with giving one action to all rows."""

    def __init__(
        self, paired: PairedEvaluation, feedback: Feedback, classes: Any
    ) -> None:
        self.paired, self.logged, self.classes = paired, feedback.actions, classes

    def compare(self, action: Any, confidence: float) -> Comparison:
        if self.paired.risk.needs_model:
            single: Any = FixedPolicy(action, classes=self.classes)
        else:  # Its chance of the logged action, which needs no column for the others.
            single = (self.logged == action).astype(np.float64)
        evidence = self.paired.weigh_other(single)
        return self.paired.decide_against(evidence, confidence)

    def compare_each(self, actions: list[Any]) -> dict[Any, Comparison]:
        """Return a comparison for each action that the log can judge."""
        comparisons = {}
        for action in actions:
            with suppress(NoOverlapError):
                comparisons[action] = self.compare(action, self.paired.rule.confidence)
        return comparisons

    def find_best(
        self, comparisons: dict[Any, Comparison], actions: set[Any]
    ) -> tuple[Any, Comparison | None, list[str]]:
        """Return the best action, the comparison with whichever is best, and notes.

        To beat all actions is one claim, so each test keeps its level (an
        intersection-union test). To be beaten by some action is as many claims as
        there are actions, so that end of the interval is corrected for their number.
        """
        if not comparisons:
            return None, None, ["The log has too few rows to judge any single action."]
        risks = {action: each.baseline for action, each in comparisons.items()}
        best = min(risks, key=lambda a: (not is_well_judged(risks[a]), risks[a].risk))
        result, notes = comparisons[best], []
        corrected = self.compare(best, _corrected(result.confidence, len(comparisons)))
        upper = max(each.upper for each in comparisons.values())
        unbeaten = [a for a, each in comparisons.items() if each.verdict != "better"]
        if n_unjudged := len(actions) - len(comparisons):
            upper = np.inf
            notes.append(
                f"The log has no rows to judge {count(n_unjudged, 'action')} by, so "
                "the policy cannot be shown to beat every single action."
            )
        elif unbeaten and best not in unbeaten:
            notes.append(
                f"The log says too little of {count(len(unbeaten), 'other action')} to "
                "show that the policy beats every single action."
            )
        verdict = "worse" if corrected.verdict == "worse" else "inconclusive"
        result = replace(
            result,
            lower=corrected.lower,
            upper=upper,
            verdict=verdict if unbeaten or n_unjudged else "better",
            rows_needed=result.rows_needed if unbeaten == [best] else None,
            notes=(*notes, *result.notes),
        )
        return best, result, notes


def _compare_segments(
    paired: PairedEvaluation, masks: dict[Any, Array]
) -> tuple[dict[Any, Comparison], list[str]]:
    found = {}
    for value, mask in masks.items():
        with suppress(NoOverlapError):
            confidence = _corrected(paired.rule.confidence, len(masks))
            found[value] = paired.decide_within(mask, confidence)
    if left_out := [value for value in masks if value not in found]:
        listed = ", ".join(map(repr, left_out))
        return found, [f"These segments have no row to judge the policy by: {listed}."]
    return found, []


def _corrected(confidence: float, n_claims: int) -> float:
    """Return Bonferroni's level, at which all of some intervals hold together."""
    return 1 - (1 - confidence) / n_claims
