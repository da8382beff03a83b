"""``skcrm predict``: actions and their propensities, as the start of the next log."""

import argparse
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from skcrm import action_probability, sample_actions
from skcrm._base.files import atomic_path
from skcrm._base.parameters import check_number
from skcrm._base.typing import Array
from skcrm._cli import flags
from skcrm._cli.output import check_target
from skcrm._spaces.policy import predicts_at_random
from skcrm.io._log.options import Options
from skcrm.io._log.recipe import load_model, recipe_of
from skcrm.io._log.serve import write_decisions

_CHUNK_SIZE = 20_000
_NOT_CSV = {"parquet", "json", "jsonl", "xlsx", "gz", "bz2", "xz", "zip", "zst"}


def add_parser(subparsers: Any) -> None:
    """Add the subcommand."""
    parser = subparsers.add_parser(
        "predict",
        help="choose actions with a saved model",
        description="Write a CSV with an action and its propensity for each row. A "
        "table's columns come along, so that adding the outcome makes it a log. In a "
        "long table, the action's column marks each decision's chosen row with 1. "
        "A ranker writes each shown row's slot, its propensity and its marginal.",
    )
    parser.add_argument("model", type=Path, metavar="MODEL", help=flags.MODEL_HELP)
    flags.add_log_argument(parser, "FILE", "+")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="CSV", help="default: standard output"
    )
    parser.add_argument(
        "--sample",
        action="store_true",
        help="draw from the policy, so that the next log can be learned from "
        "(default: the most likely action, with propensity 1 or no density)",
    )
    parser.add_argument(
        "--greedy",
        action="store_true",
        help="with --sample, take the most likely action unless --epsilon explores",
    )
    parser.add_argument(
        "--epsilon",
        type=float,
        metavar="E",
        help="with --sample, the chance of a uniform draw (default: 0)",
    )
    parser.add_argument(
        "--seed", type=int, metavar="N", help="repeat the draws (default: fresh ones)"
    )
    flags.add_decision_flag(parser)
    flags.add_file_flags(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    """Write the decisions, chunk by chunk."""
    _check_flags(args)
    model, rng = load_model(args.model), np.random.RandomState(args.seed)
    # A deterministic amount has no density, and a 1 would pass for one in the next log.
    certain = None if recipe_of(model).get("continuous") else 1.0

    def decide(X: Any) -> tuple[Array, Array]:
        if not args.sample:
            actions = model.predict(X)
            if predicts_at_random(model):
                return actions, action_probability(model, X, actions)
            return actions, np.full(X.shape[0], certain)
        settings = {"epsilon": args.epsilon or 0.0, "greedy": args.greedy}
        return sample_actions(model, X, **settings, random_state=rng)

    def decide_slates(X: Any) -> tuple[Array, ...]:
        slates, propensities = decide(X)
        served = {
            "epsilon": args.epsilon or 0.0,
            "greedy": args.greedy or not args.sample,
        }
        marginals = model[-1].marginals(model[:-1].transform(X), slates, **served)
        return slates, propensities, marginals

    answer: Any = decide_slates if recipe_of(model).get("position") else decide
    options = Options(**flags.reading_options(args))
    is_tsv = args.output is not None and args.output.suffix.lower() == ".tsv"
    layout: Any = {"chunk_size": _CHUNK_SIZE, "separator": "\t" if is_tsv else None}
    with _open_output(args.output) as file:
        write_decisions(model, answer, flags.source_of(args), options, file, **layout)


def _check_flags(args: argparse.Namespace) -> None:
    if not args.sample and (args.epsilon is not None or args.seed is not None):
        raise ValueError("--epsilon and --seed concern random draws. Add --sample.")
    check_number("--epsilon", args.epsilon, 0, 1, brackets="[]", options=[None])
    check_number("--seed", args.seed, 0, 2**32, integer=True, options=[None])
    check_target(args.output, *args.log, args.model)
    if args.output and args.output.suffix[1:].lower() in _NOT_CSV:
        raise ValueError(
            f"The output is plain text: end {args.output} in .csv or .tsv."
        )


@contextmanager
def _open_output(path: Path | None) -> Iterator[TextIO]:
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        yield sys.stdout
    else:
        with atomic_path(path) as scratch, open(scratch, "w", encoding="utf-8") as file:
            yield file
