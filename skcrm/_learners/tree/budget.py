"""The tree that parts the rows which are worth a budget from the others.

The best tree regardless of costs may treat everybody, and then cannot say who comes
first. So trees are grown on losses to which a price times the cost is added.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skcrm._base.typing import Array
from skcrm._learners.budget.spending import find_price
from skcrm._learners.budget.upgrades import Upgrades
from skcrm._learners.tree.split_search import Search, Tree

# Halvings of the 12 powers of 2 among which the price is sought.
_STEPS = 6


def overspends(search: Search, depth: int, costs: Array, budget: float) -> bool:
    """Tell whether the best tree, of at most two levels, exceeds the budget."""
    if budget >= costs.max():
        return False
    rows = np.arange(len(search.masses))
    leaves = search.leaves(search.best_tree(min(depth, 2)), rows)
    spent = sum(costs[leaf.action] * search.masses[own].sum() for leaf, own in leaves)
    return spent > budget * search.masses.sum()


def tree_for_budget(
    search: Search,
    depth: int,
    costs: Array,
    budget: float,
    grow: Callable[[Search], Tree],
) -> Tree:
    """Return the tree, of those that `grow` gives, whose leaves use the budget best."""

    def priced(price: float) -> Search:
        charges = np.outer(search.masses, price * costs)
        return replace(search, scores=search.scores + charges)

    spread = np.ptp(search.scores, axis=1).sum() / search.masses.sum()
    high = 8 * spread / np.diff(np.unique(costs)).min()
    low = high / 2**12
    for _ in range(_STEPS):
        middle = np.sqrt(low * high)
        is_cheap = overspends(priced(middle), depth, costs, budget)
        low, high = (middle, high) if is_cheap else (low, middle)
    # Rows whose gain just equals the price are not worth a split at that price, though
    # they may be the ones to treat. A lower price sets them apart.
    trees = [grow(priced(price)) for price in (low / 2, low, high)]
    return min(trees, key=lambda tree: _risk_within(search, tree, costs, budget))


def _risk_within(search: Search, tree: Tree, costs: Array, budget: float) -> float:
    """Return the risk of spending the budget on the leaves that gain most."""
    parts = [own for _, own in search.leaves(tree, np.arange(len(search.masses)))]
    masses = np.array([search.masses[own].sum() for own in parts])
    totals = np.array([search.scores[own].sum(axis=0) for own in parts])
    upgrades = Upgrades.of(totals / masses[:, None], costs)
    price = find_price([(upgrades, masses / masses.sum())], budget - costs.min())
    return (upgrades.probabilities(*price, len(costs)) * totals).sum()
