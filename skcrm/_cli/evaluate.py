"""``skcrm evaluate``: a saved model against the system that wrote a log."""

import argparse
import warnings
from pathlib import Path
from typing import Any

from skcrm._cli import flags
from skcrm._cli.actions import report_unknown, respell_actions
from skcrm._cli.features import Unseen
from skcrm._cli.logs import read_like
from skcrm._cli.models import MODEL_HELP, begins_with_own_log, load_model
from skcrm._cli.output import add_json_flag, print_result
from skcrm._cli.verdict import explain_risk, judge
from skcrm.io._table.header import matches


def add_parser(subparsers: Any) -> None:
    """Add the subcommand."""
    parser = subparsers.add_parser(
        "evaluate",
        help="judge a saved model on a log",
        description="Tell whether a model beats the system that wrote a log. Use a "
        "log that the model did not learn from.",
    )
    parser.add_argument("model", type=Path, metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("log", type=Path, metavar="LOG", help=flags.LOG_HELP)
    parser.add_argument(
        "--greedy",
        action="store_true",
        help="judge the most likely action, as predict gives it without --sample",
    )
    add_json_flag(parser)
    flags.add_role_flags(parser, "By default, those that the model learned from.")
    flags.add_file_flags(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    """Print the verdict."""
    model, recipe = load_model(args.model)
    (log,) = read_like(args, recipe, feedback=True)
    feedback = respell_actions(log.feedback, model.classes_)
    if begins_with_own_log(feedback, recipe):
        warnings.warn(
            f"The first {recipe['n_rows']:,} rows of {args.log} are those that the "
            "model learned from, so the verdict flatters it. Use only later rows.",
            stacklevel=1,
        )
    unseen = Unseen(model, recipe)
    unseen.add(log.X)
    fields = {"log": log.fields(), "unseen": unseen.report()}
    result = judge(
        model, log.X, feedback, _known_losses(args, recipe), greedy=args.greedy
    )
    fields["unknown_actions"] = report_unknown(log.X, feedback.actions, model.classes_)
    fields["comparison"] = result.to_dict()
    is_reward = args.reward or (recipe.get("reward") and not args.loss)
    print_result(args.json, fields, [repr(result), *explain_risk(bool(is_reward))])


def _known_losses(args: argparse.Namespace, recipe: dict[str, Any]) -> list[float]:
    """Return the ends of the training log's losses, if the outcome is the same."""
    for role in ("loss", "reward"):
        name = getattr(args, role)
        if name and not matches(name, [recipe[role] or ""]):
            return []
    return recipe.get("loss_range", [])
