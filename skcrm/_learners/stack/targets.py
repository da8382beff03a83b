"""What the members are fitted to, and what every member offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.folds import Splits
from skcrm._learners.stack.prediction import Fitted, tabulate
from skcrm._learners.stack.views import Views
from skcrm._optim.block import Block
from skcrm._spaces import LossTable


@dataclass
class Targets:
    """A log with standardised losses, or true labels, and the views of its contexts."""

    log: Block
    views: Views
    #: What the context alone explains of each loss: a linear and a boosted column.
    baseline: Array
    #: The weight with which a policy imitates each row, beside the row's mass.
    gains: Array

    @property
    def space(self) -> Any:
        return self.log.space

    @property
    def residuals(self) -> Array:
        return self.log.losses - self.baseline.sum(axis=1)

    @property
    def weights(self) -> Array:
        """The rows' mass, in a unit that leaves the members' penalties as they are."""
        return self.log.mass / self.log.mass.mean()

    def listed_actions(self) -> Array:
        """Return the position of each row's action in `classes`."""
        return np.searchsorted(self.space.classes, self.space.decode(self.log.codes))

    def take(self, rows: Array) -> "Targets":
        """Return some of the rows."""
        log, views = self.log.take(rows), self.views.take(rows)
        return Targets(log, views, self.baseline[rows], self.gains[rows])

    def block(self, view: str, **changes: Any) -> Block:
        """Return the log with a view as its features."""
        return replace(self.log, features=self.views[view], **changes)


def inverse_propensities(log: Block) -> Array:
    """Return clipped weights under which all actions are about equally frequent.

    A label set's propensity is a long product, whose inverse is too noisy to use. The
    weight is therefore the geometric mean over an action's choices.
    """
    limit = np.log(len(log) * log.space.n_columns) / 2
    return np.exp(np.minimum(-log.log_propensities / log.space.n_choices, limit))


def gains_of(log: Block, baseline: Array) -> Array:
    """Return how far each loss is below the baseline, over its propensity's root."""
    gains = np.maximum(np.minimum(baseline, log.losses.max()) - log.losses, 0)
    if not gains.any():
        return np.ones(len(log))
    return gains * np.sqrt(inverse_propensities(log))


class CrossFit(NamedTuple):
    """A member's table for the held-out rows."""

    table: LossTable
    #: Its fit to all rows, if that came cheaply. Else it is made if it gets weight.
    fitted: Fitted | None = None


class Member(ABC):
    """A model of the loss, or a policy."""

    #: The name of its input.
    view: str

    @abstractmethod
    def cross_fit(self, targets: Targets, splits: Splits) -> CrossFit:
        """Fit to each split's training rows, and tabulate its test rows."""


def held_out_table(
    fits: Iterable[Fitted], targets: Targets, splits: Splits
) -> LossTable:
    """Tabulate each split's fit on its test rows. Other rows get zeros."""
    space = targets.space
    shape = (targets.log.features.shape[0], space.n_columns)
    baseline, effects = np.zeros(len(targets.log)), np.zeros(shape, dtype=np.float32)
    for fitted, (_, test) in zip(fits, splits, strict=True):
        table = tabulate(fitted, targets.views.take(test))
        baseline[test], effects[space.take(test)[1]] = table
    return LossTable(baseline, effects)
