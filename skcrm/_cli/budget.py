"""The flags ``--cost`` and ``--budget``."""

import argparse
from typing import Any

import numpy as np

from skcrm._learners.budget.costs import check_costs
from skcrm._spaces import infer_space
from skcrm.io import Log


def add_budget_flags(group: Any) -> None:
    """Add the two flags to a parser's group."""
    group.add_argument(
        "--cost",
        nargs="+",
        action="extend",
        type=_parse_cost,
        metavar="ACTION=NUMBER",
        help="what one decision for this action costs; other actions cost 0",
    )
    group.add_argument(
        "--budget",
        type=float,
        metavar="NUMBER",
        help="the limit on the mean cost per decision; to treat 30%%, give a cost of 1 "
        "and a budget of 0.3",
    )


def read_costs(args: argparse.Namespace, log: Log) -> dict[Any, float]:
    """Return the costs by the log's own actions, checked against the budget."""
    if not args.cost:
        raise ValueError("--budget needs --cost ACTION=NUMBER for the priced actions.")
    actions = infer_space(log.X, log.feedback).single_actions
    if not actions:
        raise ValueError(
            "--cost and --budget need one action per row from a fixed set. Leave them "
            "out for this log."
        )
    by_name = {str(action): action for action in actions}
    costs = {by_name.get(name, name): cost for name, cost in args.cost}
    if len(costs) < len(args.cost):
        raise ValueError("--cost names an action twice. Give each action one cost.")
    check_costs(costs, args.budget, np.array(actions, dtype=object))
    return costs


def _parse_cost(text: str) -> tuple[str, float]:
    action, sign, number = text.rpartition("=")
    try:
        return action, float(number if sign else "")
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected ACTION=NUMBER, as in mail=0.5; got {text!r}"
        ) from None
