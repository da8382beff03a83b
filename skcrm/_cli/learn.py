"""``skcrm learn``: from a log to a tuned, judged and saved policy."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from skcrm._base.extras import import_extra
from skcrm._base.parameters import check_number
from skcrm._cli import flags
from skcrm._cli.explain import Explanation
from skcrm._cli.learners import add_learner_flags, fit_model, name_other_learners
from skcrm._cli.output import add_json_flag, check_target, print_result, say
from skcrm._cli.page import write_page
from skcrm._cli.ranking import settle_assumption
from skcrm._cli.verdict import LogInOutcome, add_verdict_flags, audit, judge, read_by
from skcrm.io import read_log
from skcrm.io._log.later import UnseenCategories
from skcrm.io._log.recipe import attach_recipe, save_model


def add_parser(subparsers: Any) -> None:
    """Add the subcommand."""
    parser = subparsers.add_parser(
        "learn",
        help="learn a policy from a log, judge it and save it",
        description="Encode the features, tune a policy by cross-validation, and judge "
        "it against the logger and every single action, on rows that were held out. "
        "The saved model is the one that was judged.",
    )
    flags.add_log_argument(parser, "LOG", "+")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="MODEL",
        help="where to save the scikit-learn pipeline, with joblib",
    )
    parser.add_argument(
        "--report", type=Path, metavar="HTML", help="also write a page with pictures"
    )
    add_json_flag(parser)
    flags.add_role_flags(parser, "VW and DSJSON files need none.")
    add_learner_flags(parser)
    add_verdict_flags(parser)
    group = parser.add_argument_group(
        "held-out rows", "By default drawn at random, and with --group in whole groups."
    )
    group.add_argument(
        "--holdout",
        type=float,
        default=0.25,
        metavar="SHARE",
        help="their share of the log (default: 0.25)",
    )
    group.add_argument("--time", metavar="COLUMN", help="hold out the latest rows")
    flags.add_feature_flags(parser)
    flags.add_file_flags(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    """Save the model, and print the verdict."""
    _check_flags(args)
    log = read_log(flags.source_of(args), **flags.reading_options(args))
    if log.X.shape[1] == 0:
        raise ValueError(
            "The log has no column left to use as a feature. Name some with "
            "--features; a constant column will do to find the best single action."
        )
    settle_assumption(args, log)
    is_held = log.hold_out(args.holdout, random_state=args.seed)
    train, test = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    report, by = audit(log), read_by(args, log)
    say(f"Tuning on {len(train):,} rows, with {len(test):,} held out.")
    model = fit_model(args, log, train)
    attach_recipe(model, log, train)

    judged = judge(args, model, log, by, test)
    save_model(model, args.output)
    learner = " ".join(repr(model["policy"]).split())
    lines = [
        *repr(log).splitlines(),
        _describe_split(args, len(test)),
        f"Learner: {learner}",
    ]
    explanation = Explanation(judged)
    fields = {
        "log": log.to_dict(),
        "check": report.to_dict(),
        "n_held_out": len(test),
        "learner": learner,
        "unseen": UnseenCategories(model).add(judged.X).report(),
        **explanation.fields(),
    }
    printed = [repr(LogInOutcome(report, judged.report)), *lines, ""]
    printed += [explanation.text(), *name_other_learners(args)]
    print_result(args.json, fields, printed)
    if args.report:
        title = f"A policy from {', '.join(path.name for path in args.log)}"
        write_page(args.report, title, judged, explanation, report, lines)


def _check_flags(args: argparse.Namespace) -> None:
    check_number("--holdout", args.holdout, 0, 1, brackets="()")
    check_number("--seed", args.seed, 0, 2**32, integer=True)
    flags.check_n_jobs(args.n_jobs)
    check_target(args.output, *args.log)
    check_target(args.report, *args.log, args.output)
    if args.report:
        import_extra("matplotlib", "plot")


def _describe_split(args: argparse.Namespace, n_held: int) -> str:
    if args.time:
        return f"Held out: the latest {n_held:,} rows by {args.time}"
    how = f"in whole groups of {args.group}" if args.group else "at random"
    return f"Held out: {n_held:,} rows, {how}"
