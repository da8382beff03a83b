"""A policy against the logger, with all that the reading of the log puts in doubt."""

import argparse
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from skcrm._base.typing import Array
from skcrm._cli.ranking import add_assume_flags, slate_options
from skcrm._data.indexing import take_rows
from skcrm.evaluation import (
    Comparison,
    LogReport,
    PolicyReport,
    check_log,
    compare,
    policy_report,
)
from skcrm.evaluation._decision.outcome import Outcome
from skcrm.evaluation._decision.segments import read_segments
from skcrm.evaluation._results.base import Report
from skcrm.exceptions import OverlapWarning
from skcrm.io import Log
from skcrm.io._log.segments import read_segment_column

#: The flags that `policy_report` takes under the same names.
_PASSED_ON = ("greedy", "keep_certain", "bandwidth")


class Judged(NamedTuple):
    """A policy's report, with the rows and the options that gave it."""

    policy: Any
    X: Any
    feedback: Any
    options: dict[str, Any]
    report: PolicyReport

    def compare(self, baseline: Any) -> Comparison:
        """Compare the policy with another one, in the same way."""
        with _notes_only():
            return compare(
                self.policy, self.X, self.feedback, baseline=baseline, **self.options
            )


def add_verdict_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `learn` and `evaluate` share."""
    group = parser.add_argument_group("the verdict")
    group.add_argument(
        "--by", metavar="COLUMN", help="also give a verdict for each value of a column"
    )
    group.add_argument(
        "--keep-certain",
        action="store_true",
        help="judge the policy as leaving decisions of propensity 1 as logged",
    )
    add_assume_flags(group)
    group.add_argument(
        "--bandwidth",
        type=float,
        metavar="WIDTH",
        help="with --continuous, that of the kernel through which a deterministic "
        "policy is judged (default: chosen from the log)",
    )


def audit(log: Log) -> LogReport:
    """Report what the log can support."""
    report = check_log(log.X, log.feedback, groups=log.groups)
    doubts = {"long_table": log.objection, "dependent_rows": " ".join(log.notes)}
    problems = {name: text for name, text in doubts.items() if text}
    return replace(report, problems=problems | report.problems)


def read_by(args: argparse.Namespace, log: Log) -> Any:
    """Return the column of ``--by``, checked before any long work."""
    if args.by is None:
        return None
    column = read_segment_column(log, args.by)
    read_segments(column, None, len(column))
    return column


def judge(
    args: argparse.Namespace, policy: Any, log: Log, by: Any, rows: Array | None = None
) -> Judged:
    """Report on a policy, from all rows or from these. `by` is from `read_by`."""
    X, feedback, groups = log.X, log.feedback, log.groups
    # The rows that judge may lack a rare outcome, which was seen elsewhere.
    known = (
        log.recipe.get("loss_range", []) if rows is None else _ends(feedback.row_losses)
    )
    low, high = _ends([*_ends(feedback.row_losses), *known])
    if rows is not None:
        X, feedback = take_rows(X, rows), feedback[rows]
        groups, by = (c if c is None else take_rows(c, rows) for c in (groups, by))
    options = {k: v for k, v in vars(args).items() if k in _PASSED_ON and v is not None}
    options |= {
        "loss_range": (low, high) if known and low < high else None,
        "groups": groups,
    }
    options |= slate_options(args, policy, log, rows)
    reward = log.recipe.get("reward")
    named: dict[str, Any] = {
        "outcome": reward or log.recipe.get("loss"),
        "higher_is_better": bool(reward),
    }
    with _notes_only():
        report = policy_report(policy, X, feedback, segments=by, **named, **options)
    best = report.versus_best_action
    report = replace(
        report,
        versus_logger=_with_doubts(report.versus_logger, log),
        versus_best_action=best and _with_doubts(best, log),
        segments={k: _with_doubts(v, log) for k, v in report.segments.items()},
    )
    return Judged(policy, X, feedback, options, report)


@dataclass(repr=False)
class LogInOutcome(Report):
    """Shows a log's report with the user's own outcome in place of the losses."""

    log: LogReport
    policy: PolicyReport

    def _layout(self) -> tuple[str, dict[str, str], Iterable[str]]:
        log, outcome = (
            self.log,
            Outcome(self.policy.outcome, self.policy.higher_is_better),
        )
        mean, low, high = outcome.interval(log.mean_loss, log.min_loss, log.max_loss)
        headline, figures, problems = log._layout()
        del figures["losses"]
        own = f"{outcome.name} from {low:g} to {high:g}, mean {mean:.4g}"
        return headline, {"outcome": own, **figures}, problems


def _notes_only() -> Any:
    # A result's notes say what a warning would.
    return warnings.catch_warnings(action="ignore", category=OverlapWarning)


def _with_doubts(result: Comparison, log: Log) -> Comparison:
    if log.objection:
        notes = (log.objection, *result.notes)
        return replace(result, verdict="inconclusive", rows_needed=None, notes=notes)
    return replace(result, notes=(*log.notes, *result.notes))


def _ends(losses: Any) -> list[float]:
    return [float(np.min(losses)), float(np.max(losses))]
