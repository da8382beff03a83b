"""A user's costs and budget, checked against the actions."""

from typing import Any

import numpy as np

from skcrm._base.parameters import check_number
from skcrm._base.typing import Array


def check_costs(costs: Any, budget: Any, classes: Array) -> Array:
    """Return the cost of each of `classes`, and require that `budget` can be met."""
    check_number("budget", budget, 0, brackets="[]", options=[None])
    costs = {} if costs is None else costs
    if not hasattr(costs, "items"):
        raise ValueError(
            "costs must map actions to numbers, as in {'mail': 1}; got "
            f"{type(costs).__name__}."
        )
    given, actions = dict(costs.items()), classes.tolist()
    for action, cost in given.items():
        check_number(f"The cost of {action!r}", cost, 0)
        if action not in actions:
            raise ValueError(
                f"There is a cost for {action!r}, which is not among the logged "
                f"actions {actions[:20]}. Spell it as the log does."
            )
    prices = np.array([given.get(action, 0) for action in actions], dtype=np.float64)
    if budget is not None and budget < prices.min():
        raise ValueError(
            f"The budget of {budget:g} per row is below the cheapest action's cost, "
            f"{prices.min():g}, so no policy can meet it. Raise it."
        )
    return prices
