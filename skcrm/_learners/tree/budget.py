"""The price on costs at which a tree parts the rows that are worth a budget.

The best tree at no price may treat everybody, and then cannot say who comes first.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from skcrm._base.typing import Array
from skcrm._learners.budget.spending import find_price
from skcrm._learners.budget.upgrades import Upgrades
from skcrm._learners.tree.search import Search

# Halvings of the 12 powers of 2 among which the price is sought.
_STEPS = 7


def priced(search: Search, charges: Array) -> Search:
    """Return the search in which each action's loss is raised by its charge."""
    return replace(search, scores=search.scores + np.outer(search.masses, charges))


def find_tree_price(
    search: Search, depth: int, costs: Array, budget: float | None
) -> float:
    """Return a price near which the best tree's spending passes the budget, or 0."""
    rows, shares = np.arange(len(search.masses)), search.masses / search.masses.sum()

    @cache
    def outcome(price: float) -> tuple[bool, float]:
        """Tell whether the tree overspends, and its leaves' risk within the budget."""
        tree = priced(search, price * costs).best_tree(min(depth, 2))
        spending, losses = 0.0, np.empty_like(search.scores)
        for leaf, own in search.leaves(tree, rows):
            spending += costs[leaf.action] * shares[own].sum()
            losses[own] = search.scores[own].sum(axis=0) / search.masses[own].sum()
        upgrades = Upgrades.of(losses, costs)
        cut = find_price([(upgrades, shares)], limit - costs.min())
        risks = (upgrades.probabilities(*cut, len(costs)) * losses).sum(axis=1)
        return spending > limit, shares @ risks

    limit = np.inf if budget is None else budget
    if limit >= costs.max() or not outcome(0)[0]:
        return 0.0
    spread = np.ptp(search.scores, axis=1).sum() / search.masses.sum()
    high = 8 * spread / np.diff(np.unique(costs)).min()
    low = high / 2**12
    for _ in range(_STEPS):
        middle = np.sqrt(low * high)
        low, high = (middle, high) if outcome(middle)[0] else (low, middle)
    return min(low, high, key=lambda price: outcome(price)[1])
