"""The price at which a fitted model will spend its budget on new rows."""

from collections.abc import Callable

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.encoding.encoder import as_numbers
from skcrm._data.folds import context_folds
from skcrm._learners.budget.spending import find_price
from skcrm._learners.budget.upgrades import Upgrades
from skcrm._learners.class_log import ClassLog
from skcrm._nuisance.loss_model import N_FOLDS


def cross_fit_price(
    log: ClassLog,
    losses: Array,
    refit: Callable[[ClassLog], Array],
    costs: Array,
    budget: float,
    rng: np.random.RandomState,
) -> tuple[float, float]:
    """Return the price and the share of its ties to take, as `find_price` does.

    `losses` are the served model's, on its training rows. `refit` fits a copy to some
    rows, and returns its losses on all of them.

    Training rows alone mislead where the model overfits. Out-of-fold losses alone
    mislead where a model of fewer rows differs from the served one, as a tree's leaves
    do. So the served model's spending on its training rows is corrected by how much
    more the copies spend on their held-out rows than on their own training rows.
    """
    folds = context_folds(
        as_numbers(log.X), N_FOLDS, groups=log.groups, random_state=rng
    )
    shares = log.masses / log.masses.sum()
    samples = [(Upgrades.of(losses, costs), shares)]
    for fold in np.unique(folds):
        is_held = folds == fold
        train = log.take(np.flatnonzero(~is_held))
        on_offer = costs[np.isin(log.space.classes, train.actions)]
        if len(on_offer) < 2 or on_offer.min() > budget:
            continue  # Without a rare action, these rows leave no choice to learn.
        odds = shares[is_held].sum() / shares[~is_held].sum()
        upgrades = Upgrades.of(refit(train), costs)
        samples.append((upgrades, shares * np.where(is_held, 1, -odds)))
    return find_price(samples, budget - costs.min())
