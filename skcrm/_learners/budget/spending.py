"""Meeting a budget: on average by a price, or exactly on one batch."""

from collections.abc import Iterable

import numpy as np

from skcrm._base.typing import Array
from skcrm._learners.budget.upgrades import Upgrades


def find_price(
    samples: Iterable[tuple[Upgrades, Array]], allowance: float
) -> tuple[float, float]:
    """Return the price that spends `allowance`, and the share of its ties to take.

    The spending is a sum over `samples`: rows' upgrades, with a weight for each row,
    which may be negative. The price is 0 if all upgrades can be afforded.
    """
    parts = [(u.rates, u.extra_costs * weights[u.rows]) for u, weights in samples]
    rates, amounts = map(np.concatenate, zip(*parts, strict=True))
    negated, levels = np.unique(-rates, return_inverse=True)
    amounts = np.bincount(levels, amounts)
    spent = np.cumsum(amounts)
    if not len(spent) or spent[-1] <= allowance:
        return 0.0, 0.0
    # Negative weights may take the sum past the allowance and back.
    last = np.flatnonzero(np.append(0, spent) <= allowance)[-1]
    left = allowance - (spent[last - 1] if last else 0)
    return float(-negated[last]), float(left / amounts[last])


def allocate(
    losses: Array, costs: Array, budget: float, rng: np.random.RandomState
) -> Array:
    """Return actions of low total loss whose mean cost is at most `budget`.

    Upgrades are bought in the order of their rate, and tied rows in a random order.
    What is left when one no longer fits goes to the best changes that still do.
    """
    upgrades, n_rows = Upgrades.of(losses, costs), len(losses)
    order = np.lexsort((rng.permutation(n_rows)[upgrades.rows], -upgrades.rates))
    # The margin keeps 0.29 × 100 from being less than 29.
    total = budget * n_rows * (1 + 1e-12)
    spent = costs.min() * n_rows + np.cumsum(upgrades.extra_costs[order])
    is_taken = np.zeros(len(order), dtype=bool)
    is_taken[order[spent <= total]] = True
    actions = upgrades.actions_after(is_taken)
    _spend_rest(actions, losses, costs, total - costs[actions].sum(), rng)
    # The limit must hold as the user would compute it, rounding included.
    for row in upgrades.rows[order[spent <= total]][::-1]:
        if costs[actions].mean() <= budget:
            break
        actions[row] = upgrades.start[row]
    return actions


def _spend_rest(
    actions: Array,
    losses: Array,
    costs: Array,
    rest: float,
    rng: np.random.RandomState,
) -> None:
    extra = costs - costs[actions, None]
    gains = losses[np.arange(len(losses)), actions, None] - losses
    rows, targets = np.nonzero((gains > 0) & (extra > 0) & (extra <= rest))
    extra, gains = extra[rows, targets], gains[rows, targets]
    changed = set()
    for i in np.lexsort((rng.permutation(len(rows)), -gains / extra)).tolist():
        if extra[i] <= rest and rows[i] not in changed:
            actions[rows[i]], rest = targets[i], rest - extra[i]
            changed.add(rows[i])
