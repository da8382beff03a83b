"""A policy against the logger, with all that the reading of the log puts in doubt."""

import argparse
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.indexing import take_rows
from skcrm.evaluation import Comparison, LogReport, check_log, compare
from skcrm.exceptions import OverlapWarning
from skcrm.io import Log

#: The flags that `compare` takes under the same names.
_PASSED_ON = ("greedy", "keep_certain")


def add_verdict_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `learn` and `evaluate` share."""
    group = parser.add_argument_group("the verdict")
    group.add_argument(
        "--keep-certain",
        action="store_true",
        help="judge the policy as leaving decisions of propensity 1 as logged",
    )


def audit(log: Log) -> LogReport:
    """Report what the log can support."""
    report = check_log(log.X, log.feedback, groups=log.groups)
    doubts = {"long_table": log.objection, "dependent_rows": " ".join(log.notes)}
    problems = {name: text for name, text in doubts.items() if text}
    return replace(report, problems=problems | report.problems)


def judge(
    args: argparse.Namespace, policy: Any, log: Log, rows: Array | None = None
) -> Comparison:
    """Compare with the logger, on all rows or on these."""
    X, feedback, groups = log.X, log.feedback, log.groups
    # The rows that judge may lack a rare outcome, which was seen elsewhere.
    known = (
        log.recipe.get("loss_range", []) if rows is None else _ends(feedback.row_losses)
    )
    low, high = _ends([*_ends(feedback.row_losses), *known])
    if rows is not None:
        X, feedback = take_rows(X, rows), feedback[rows]
        groups = None if groups is None else groups[rows]
    options = {name: value for name in _PASSED_ON if (value := vars(args).get(name))}
    options["loss_range"] = (low, high) if known and low < high else None
    # The result's notes say what a warning would.
    with warnings.catch_warnings(action="ignore", category=OverlapWarning):
        result = compare(policy, X, feedback, groups=groups, **options)
    if log.objection:
        notes = (log.objection, *result.notes)
        return replace(result, verdict="inconclusive", rows_needed=None, notes=notes)
    return replace(result, notes=(*log.notes, *result.notes))


def explain_risk(log: Log) -> list[str]:
    """Say what a verdict's figures are."""
    risk = "minus the mean reward" if log.recipe.get("reward") else "the mean loss"
    return [f"Risk is {risk}: lower is better. The baseline is the logger."]


def _ends(losses: Any) -> list[float]:
    return [float(np.min(losses)), float(np.max(losses))]
