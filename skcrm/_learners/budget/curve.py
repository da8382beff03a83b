"""What a model's best use of each budget would give, judged on a log."""

from typing import Any, NamedTuple

import numpy as np

from skcrm._base.typing import Array
from skcrm._learners.budget.spending import find_price
from skcrm._learners.budget.upgrades import Upgrades
from skcrm._learners.class_log import ClassLog
from skcrm._risks.summary import NoOverlapError
from skcrm._spaces.policy import TablePolicy
from skcrm.evaluation._paired_evaluation import PairedEvaluation


class Curve(NamedTuple):
    """Mean costs, and at each the risk with its interval. NaN cannot be judged."""

    spending: Array
    risks: Array
    lower: Array
    upper: Array
    #: The risk of handing out the same actions, in the same shares, at random.
    random_risks: Array


def budget_curve(
    log: ClassLog, losses: Array, costs: Array, n_points: int, options: dict[str, Any]
) -> Curve:
    """Go from the cheapest actions to all that gain. `options` are those of `compare`.

    `losses` and `costs` have a column for each of the first actions of the log's space.
    """
    paired = PairedEvaluation(None, log.X, log.y, baseline=None, **options)

    def estimate(table: Array) -> tuple[float, float, float]:
        padded = np.pad(table, [(0, 0), (0, log.space.n_columns - len(costs))])
        try:
            found = paired.estimate_other(TablePolicy(padded, log.space.classes))
        except NoOverlapError:
            return np.nan, np.nan, np.nan
        return found.risk, found.lower, found.upper

    upgrades, shares = Upgrades.of(losses, costs), log.masses / log.masses.sum()
    most = shares[upgrades.rows] @ upgrades.extra_costs
    points = []
    for allowance in np.unique(np.linspace(0, most, n_points)):
        price = find_price([(upgrades, shares)], allowance)
        table = upgrades.probabilities(*price, len(costs))
        lottery = np.broadcast_to(shares @ table, table.shape)
        points.append((costs.min() + allowance, *estimate(table), estimate(lottery)[0]))
    return Curve(*np.transpose(points))
