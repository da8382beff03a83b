"""Choosing among policies of any kind by their doubly robust risk on held-out rows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.blocks import LocalBlocks
from skcrm._optim.block import Block
from skcrm._risks import Direct, DoublyRobust
from skcrm._risks.rows import WeightedRows
from skcrm._risks.summary import summarise
from skcrm._spaces.discrete import LossTable, Marginals
from skcrm.evaluation._intervals.paired import joint_moments, paired_estimate


class HeldOut:
    """Rows of discrete actions, and a loss model that has not seen them.

    A log has no propensity for a single label, so for label sets `logger`, a fitted
    copy, gives it. `n_rows` counts the rows of all folds.
    """

    def __init__(
        self, log: Block, modelled: LossTable, logger: Any, n_rows: float
    ) -> None:
        self._log, self._modelled = log, modelled
        self._logger, self._n_rows = logger, n_rows
        logged = modelled.expected(log.space, log.space.indicators(log.codes))
        self._residuals = log.losses - logged

    def weigh(self, policy: Marginals) -> WeightedRows:
        """Return what the rows say of a policy's distribution on them."""
        log, expected = self._log, policy.expect(self._modelled)
        columns = log.losses, log.row_weight, log.repeats, expected, self._residuals
        weights = log.space.selection_weights(
            policy.probabilities, log, self._logger, self._n_rows
        )
        return WeightedRows(weights, *columns)


class Standing(NamedTuple):
    """A policy's estimated risk, in the units of the rows' losses, and its parts."""

    risk: float
    modelled: float
    #: The standard error of the difference from the first policy.
    std_error: float
    mean_weight: float
    effective_sample_size: float


def judge_policies(policies: Iterable[Iterable[WeightedRows]]) -> list[Standing]:
    """Return each policy's standing, given its weighted rows from every fold.

    Any kind of action will do, so long as the rows have `expected` and `residuals`.
    """
    risk, direct = DoublyRobust(), Direct()
    standings, first = [], None
    for folds in policies:
        rows = _clipped(WeightedRows.concatenate(list(folds)))
        first = rows if first is None else first
        summary = summarise(LocalBlocks(rows))
        pair = joint_moments(risk, risk, replace(rows, baseline=first))
        standings.append(
            Standing(
                risk.estimate(risk.moments(rows))[0],
                direct.estimate(direct.moments(rows))[0],
                paired_estimate(risk, risk, pair)[1],
                summary.mean_weight,
                summary.effective_sample_size,
            )
        )
    return standings


def screen_policies(policies: Sequence[Iterable[WeightedRows]], safe: Array) -> Array:
    """Apply the one-standard-error rule, given each policy's rows from every fold.

    `safe` are the positions of the policies to fall back on, such as the logger and
    the best single action. Return a mask of the best of those, and of the policies
    that beat it by more than the standard error of the difference.
    """
    # The logged policy's risk is known best, so the safe ones are measured against it.
    logged = [
        replace(rows, weights=np.zeros(len(rows)), expected=rows.losses)
        for rows in policies[0]
    ]
    _, *bounds = _upper_bounds([logged, *(policies[index] for index in safe)])
    fallback = safe[np.argmin(bounds)]
    limit, *bounds = _upper_bounds([policies[fallback], *policies])
    is_eligible = np.array(bounds) < limit
    is_eligible[fallback] = True
    return is_eligible


def _upper_bounds(policies: Iterable[Iterable[WeightedRows]]) -> list[float]:
    return [each.risk + each.std_error for each in judge_policies(policies)]


def _clipped(rows: WeightedRows) -> WeightedRows:
    """Clip the weights at the root of their number."""
    limit = np.sqrt(rows.counted(np.ones(len(rows))).sum())
    return replace(rows, weights=np.clip(rows.weights, -limit, limit))
