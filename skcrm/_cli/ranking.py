"""The flags for logs of slates, and the assumption under which a verdict is given."""

import argparse
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from skcrm._base.typing import Array
from skcrm._cli import flags
from skcrm._risks.summary import NoOverlapError
from skcrm._spaces.ranking.assumptions import ASSUMPTIONS, check_assumption, missing_for
from skcrm.evaluation import estimate_risk
from skcrm.io import Log, read_log
from skcrm.io._log.options import ROLES
from skcrm.io._log.recipe import load_model


def add_assume_flags(group: Any) -> None:
    """Add the flags that say how slates are weighed."""
    group.add_argument(
        "--assume",
        choices=["none", *ASSUMPTIONS],
        help="with --position, what a slot's outcome depends on: anything, the slots "
        "down to it, or its own candidate; or that outcomes add up (default: the first "
        "of these under which the log can judge the ranker)",
    )
    group.add_argument(
        "--logger",
        type=Path,
        metavar="MODEL",
        help="for --assume additive, the saved ranker that drew the slates",
    )


def settle_assumption(args: argparse.Namespace, log: Log) -> None:
    """Check the flags before any long work, and note the assumption in the recipe."""
    if not log.recipe.get("position"):
        if args.assume or args.logger:
            raise ValueError("--assume and --logger are for slates. Add --position.")
        return
    if vars(args).get("learner"):
        raise ValueError("--position has a learner of its own. Leave --learner out.")
    assume = log.recipe["assume"] = args.assume or log.recipe.get("assume")
    if args.logger and assume != "additive":
        raise ValueError("--logger is only for --assume additive. Leave it out.")
    if assume:
        check_assumption(_as_argument(assume), log.feedback, args.logger is not None)


def slate_options(
    args: argparse.Namespace, policy: Any, log: Log, rows: Array | None
) -> dict[str, Any]:
    """Return `assume` and `logger` for a verdict on these rows, if they are slates."""
    if not log.recipe.get("position"):
        return {}
    judged: Any = slice(None) if rows is None else rows
    if args.logger:
        return {"assume": "additive", "logger": _logger_table(args, log)[judged]}
    if log.recipe["assume"]:
        return {"assume": _as_argument(log.recipe["assume"])}
    X, feedback = log.X[judged], log.feedback[judged]
    *weaker, strongest = (
        assume
        for assume in (None, "cascade", "position")
        if not missing_for(assume, feedback, has_logger=False)
    )
    greedy = vars(args).get("greedy", False)
    for assume in weaker:
        with suppress(NoOverlapError), warnings.catch_warnings(action="ignore"):
            estimate_risk(policy, X, feedback, assume=assume, greedy=greedy)
            return {"assume": assume}
    return {"assume": strongest}


def _as_argument(assume: str) -> str | None:
    return None if assume == "none" else assume


def _logger_table(args: argparse.Namespace, log: Log) -> Array:
    """Return the logger's probabilities. It may use other columns than the policy."""
    model = load_model(args.logger)
    options = {role: log.recipe.get(role) for role in ROLES}
    options |= {"decimal": args.decimal, "encoding": args.encoding}
    own = read_log(flags.source_of(args), like=model, **options)
    return model.predict_proba(own.X)
