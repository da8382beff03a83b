"""``skcrm evaluate``: a saved model against the system that wrote a log."""

import argparse
from pathlib import Path
from typing import Any

from skcrm import FixedPolicy
from skcrm._cli import flags
from skcrm._cli.explain import Explanation
from skcrm._cli.output import add_json_flag, print_result
from skcrm._cli.ranking import settle_assumption
from skcrm._cli.verdict import add_verdict_flags, judge, read_by
from skcrm.io import Log, read_log
from skcrm.io._log.foreign import read_decisions
from skcrm.io._log.later import UnseenCategories, report_unknown_actions
from skcrm.io._log.recipe import has_recipe, load_model


def add_parser(subparsers: Any) -> None:
    """Add the subcommand."""
    parser = subparsers.add_parser(
        "evaluate",
        help="judge a saved model, or a column of decisions, on a log",
        description="Tell whether a model beats the system that wrote a log. Use a "
        "log that the model did not learn from.",
    )
    parser.add_argument(
        "model",
        type=Path,
        metavar="MODEL",
        help=f"{flags.MODEL_HELP}; or any scikit-learn classifier. Leave it out with "
        "--policy-column",
    )
    flags.add_log_argument(parser, "LOG", "*")
    parser.add_argument(
        "--policy-column",
        metavar="COLUMN",
        help="judge the decisions in this column of the log, with no model",
    )
    parser.add_argument(
        "--greedy",
        action="store_true",
        help="judge the most likely action, as predict gives it without --sample",
    )
    add_json_flag(parser)
    flags.add_role_flags(parser, "By default, those that the model learned from.")
    add_verdict_flags(parser)
    flags.add_feature_flags(parser)
    flags.add_file_flags(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    """Print the verdict."""
    policy, log = _read_column(args) if args.policy_column else _read_model(args)
    settle_assumption(args, log)
    unseen = UnseenCategories(policy).add(log.X).report()
    explanation = Explanation(judge(args, policy, log, read_by(args, log)))
    fields = {
        "log": log.to_dict(),
        "unseen": unseen,
        "unknown_actions": report_unknown_actions(log, policy),
        **explanation.fields(),
    }
    # What the model remembers of the log's columns goes without saying.
    is_plain = has_recipe(policy) and isinstance(log.recipe.get("propensity", ""), str)
    columns = [] if is_plain else [repr(log)]
    print_result(args.json, fields, [*columns, explanation.text()])


def _read_model(args: argparse.Namespace) -> tuple[Any, Log]:
    if not args.log:
        raise ValueError("MODEL and LOG are required, or LOG and --policy-column.")
    model = load_model(args.model)
    if not (has_recipe(model) or hasattr(model, "predict_proba")):
        args.greedy = True
    return model, read_log(
        flags.source_of(args), like=model, **flags.reading_options(args)
    )


def _read_column(args: argparse.Namespace) -> tuple[Any, Log]:
    args.log = [args.model, *args.log]
    log = read_log(flags.source_of(args), **flags.reading_options(args))
    return FixedPolicy(read_decisions(log, args.policy_column)), log
