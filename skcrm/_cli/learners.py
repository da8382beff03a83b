"""The learners of ``skcrm learn``. To add one, write its builder and register it."""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline

from skcrm import (
    BudgetClassifier,
    CandidateTransformer,
    CRMClassifierCV,
    CRMRanker,
    CRMRegressor,
    PolicyTreeClassifier,
    StackedPOEMClassifier,
    make_table_encoder,
)
from skcrm._base.typing import Array
from skcrm._cli.budget import add_budget_flags, read_costs
from skcrm._data.indexing import take_rows
from skcrm.io import Log

#: From the flags and the log to the steps of a pipeline, which end in "policy".
Steps = list[tuple[str, Any]]
Builder = Callable[[argparse.Namespace, Log], Steps]


class Learner(NamedTuple):
    """A choice of ``--learner``. `summary` completes "--learner NAME gives"."""

    build: Builder
    summary: str


def encoding_steps(log: Log) -> Steps:
    """Return what a linear policy needs before it. Hashed names need nothing."""
    if log.recipe["format"] != "table":
        return []
    encoder: Any = make_table_encoder().set_output(transform="default")
    if log.recipe.get("decision"):
        encoder = CandidateTransformer(encoder, cross=True)
    return [("encoder", encoder)]


def _linear(args: argparse.Namespace, log: Log) -> Steps:
    search = CRMClassifierCV(n_jobs=args.n_jobs, random_state=args.seed, verbose=1)
    return [*encoding_steps(log), ("policy", search)]


def _stacked(args: argparse.Namespace, log: Log) -> Steps:
    stack = StackedPOEMClassifier(n_jobs=args.n_jobs, random_state=args.seed, verbose=1)
    return [("policy", stack)]


def _tree(args: argparse.Namespace, log: Log) -> Steps:
    return [("policy", PolicyTreeClassifier(random_state=args.seed))]


def _budgeted(args: argparse.Namespace, log: Log) -> Steps:
    if args.learner == "linear":
        raise ValueError(
            "--cost and --budget need modelled losses, which the linear learner does "
            "not give. Leave --learner out, or choose stacked or tree."
        )
    ((_, learner),) = LEARNERS[args.learner or "stacked"].build(args, log)
    limits = {"costs": read_costs(args, log), "budget": args.budget}
    return [("policy", BudgetClassifier(learner, random_state=args.seed, **limits))]


def _ranker(args: argparse.Namespace, log: Log) -> Steps:
    ranker = CRMRanker(n_jobs=args.n_jobs, random_state=args.seed, verbose=1)
    return [*encoding_steps(log), ("policy", ranker)]


def _continuous(args: argparse.Namespace, log: Log) -> Steps:
    if not args.continuous:
        raise ValueError("--bounds limits a continuous action. Add --continuous.")
    if args.learner or args.cost or args.budget is not None:
        raise ValueError(
            "--continuous has a learner of its own. Leave --learner, --cost and "
            "--budget out."
        )
    bounds = args.bounds and tuple(args.bounds)
    settings = {"n_jobs": args.n_jobs, "random_state": args.seed, "verbose": 1}
    return [*encoding_steps(log), ("policy", CRMRegressor(bounds=bounds, **settings))]


LEARNERS = {
    "linear": Learner(_linear, "a tuned linear policy"),
    "stacked": Learner(_stacked, "a non-linear one, which is often better on tables"),
    "tree": Learner(_tree, "a rule that you can read"),
}
#: Flags that call for a learner of their own, by their names in `args`.
BY_FLAG: dict[str, Builder] = {
    "continuous": _continuous,
    "bounds": _continuous,
    "cost": _budgeted,
    "budget": _budgeted,
    "position": _ranker,
}


def add_learner_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that choose and set up the learner."""
    group = parser.add_argument_group("the learner")
    summaries = "; ".join(f"{name}: {x.summary}" for name, x in LEARNERS.items())
    group.add_argument(
        "--learner", choices=list(LEARNERS), help=f"{summaries} (default: linear)"
    )
    add_budget_flags(group)
    group.add_argument(
        "--bounds",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="with --continuous, the range of the actions (default: that of the log)",
    )
    group.add_argument(
        "--seed", type=int, default=0, metavar="N", help="of the splits (default: 0)"
    )
    group.add_argument(
        "--n-jobs", type=int, metavar="N", help="workers of the search; -1 is all cores"
    )


def fit_model(args: argparse.Namespace, log: Log, rows: Array) -> Pipeline:
    """Fit the learner that the flags ask for to these rows."""
    build = _builder_by_flag(args) or LEARNERS[args.learner or "linear"].build
    model = Pipeline(build(args, log))
    groups = {} if log.groups is None else {"policy__groups": log.groups[rows]}
    model.fit(take_rows(log.X, rows), log.feedback[rows], **groups)
    # Of a search, only the winner is saved.
    policy = getattr(model["policy"], "best_estimator_", model["policy"])
    return Pipeline([*model.steps[:-1], ("policy", policy)])


def name_other_learners(args: argparse.Namespace) -> list[str]:
    """Return a closing line that names the other learners, if none was chosen."""
    others = [
        f"--learner {name} gives {learner.summary}"
        for name, learner in LEARNERS.items()
        if name != "linear"
    ]
    is_default = args.learner is None and _builder_by_flag(args) is None
    return [f"\nThis policy is linear. {', and '.join(others)}."] * (
        is_default and bool(others)
    )


def _builder_by_flag(args: argparse.Namespace) -> Builder | None:
    given = (flag for flag in BY_FLAG if getattr(args, flag) is not None)
    return BY_FLAG.get(next(given, ""))
