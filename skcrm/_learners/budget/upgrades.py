"""What each row can buy, in the order of its gain per unit of cost."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skcrm._base.typing import Array


@dataclass(frozen=True)
class Upgrades:
    """Steps along the lower convex hull of each row's costs and losses.

    A row starts at the best of the cheapest actions. Each step leads to a dearer
    action of lower loss, at a lower rate than the row's step before. Minimising loss
    plus price times cost therefore takes just the steps whose rate exceeds the price.
    """

    #: Each row's first action.
    start: Array
    #: For each step, a row's earlier ones first: the row, and the action it leads to.
    rows: Array
    actions: Array
    #: What the step adds to the cost, and the loss that it saves per unit of that.
    extra_costs: Array
    rates: Array

    @classmethod
    def of(cls, losses: Array, costs: Array) -> Self:
        """Find the steps, given losses of shape (n_rows, n_actions)."""
        start = np.where(costs == costs.min(), losses, np.inf).argmin(axis=1)
        rows, current = np.arange(len(losses)), start
        last_rates = np.full(len(rows), np.inf)
        steps = []
        while len(rows):
            extra = costs - costs[current, None]
            gains = losses[rows, current, None] - losses[rows]
            rates = np.divide(gains, extra, out=np.zeros_like(gains), where=extra > 0)
            best = rates.argmax(axis=1)
            # Rounding must not put a row's later step before its earlier one.
            rates = np.minimum(_rounded(rates.max(axis=1)), last_rates)
            pays = rates > 0
            extra_costs = (costs[best] - costs[current])[pays]
            rows, current, last_rates = rows[pays], best[pays], rates[pays]
            steps.append((rows, current, extra_costs, last_rates))
        return cls(start, *map(np.concatenate, zip(*steps, strict=True)))

    def actions_after(self, is_taken: Array) -> Array:
        """Return each row's action, given which steps are taken."""
        last = np.full(len(self.start), -1)
        np.maximum.at(last, self.rows[is_taken], np.flatnonzero(is_taken))
        actions = self.start.copy()
        actions[last >= 0] = self.actions[last[last >= 0]]
        return actions

    def probabilities(self, price: float, tie_share: float, n_actions: int) -> Array:
        """Return the policy that takes a step at exactly the price with this chance."""
        table = np.zeros((len(self.start), n_actions))
        rows = np.arange(len(table))
        below = self.actions_after(self.rates > price)
        above = self.actions_after(self.rates >= price)
        table[rows, below] = 1 - tie_share
        table[rows, above] = np.where(above == below, 1, tie_share)
        return table


def _rounded(rates: Array) -> Array:
    """Keep 24 bits, so that rates which differ only by rounding are tied."""
    fractions, exponents = np.frexp(rates)
    return np.ldexp(np.round(fractions * 2**24), exponents - 24)
