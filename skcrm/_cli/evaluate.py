"""``skcrm evaluate``: a saved model against the system that wrote a log."""

import argparse
from pathlib import Path
from typing import Any

from skcrm._cli import flags
from skcrm._cli.output import add_json_flag, print_result
from skcrm._cli.verdict import explain_risk, judge
from skcrm.io import read_log
from skcrm.io._log.later import UnseenCategories, report_unknown_actions
from skcrm.io._log.recipe import load_model


def add_parser(subparsers: Any) -> None:
    """Add the subcommand."""
    parser = subparsers.add_parser(
        "evaluate",
        help="judge a saved model on a log",
        description="Tell whether a model beats the system that wrote a log. Use a "
        "log that the model did not learn from.",
    )
    parser.add_argument("model", type=Path, metavar="MODEL", help=flags.MODEL_HELP)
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
    model = load_model(args.model)
    log = read_log(args.log, like=model, **flags.reading_options(args))
    unseen = UnseenCategories(model).add(log.X).report()
    known_losses = log.recipe.get("loss_range", [])
    result = judge(model, log.X, log.feedback, known_losses, greedy=args.greedy)
    fields = {
        "log": log.to_dict(),
        "unseen": unseen,
        "unknown_actions": report_unknown_actions(log, model),
        "comparison": result.to_dict(),
    }
    is_reward = bool(log.recipe.get("reward"))
    print_result(args.json, fields, [repr(result), *explain_risk(is_reward)])
