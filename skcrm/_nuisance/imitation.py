"""Policies fitted by likelihood to the logged actions: starts and anchors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from skcrm._base.typing import Array
from skcrm._optim.block import Block
from skcrm._optim.losses import LossSummary
from skcrm._optim.minimisers import Method
from skcrm._optim.penalties.l2 import L2
from skcrm._optim.problem import Problem
from skcrm._optim.rows import Rows
from skcrm._optim.terms.likelihood import Likelihood
from skcrm._risks.effective_size import effective_size
from skcrm._spaces import ActionSpace

_LOGGER_STRENGTHS = (300, 30, 3, 0.3)


def start_penalty(space: ActionSpace, effective_rows: float) -> float:
    """Return the L2 factor of a start.

    A policy's weights are products over its choices, so with many labels a little
    overfitting in each makes them explode. The penalty grows to match.
    """
    return 0.1 * (space.n_choices + 1) / effective_rows


def by_gain(rows: Rows, losses: LossSummary) -> Rows:
    """Return the rows, weighted by how far each loss lies below the largest.

    If all losses are equal, so are the weights.
    """
    if losses.low == losses.high:
        return rows
    return reweight(rows, partial(_gains, losses.high, losses.mean_gain))


def reweight(rows: Rows, weights_of: Callable[[Block], Array]) -> Rows:
    """Return the rows with their `row_weight` multiplied by ``weights_of(block)``."""
    return rows.transform(partial(_reweight, weights_of))


def mass_and_effective_rows(rows: Rows) -> tuple[float, float]:
    """Return the rows' total weight, and Kish's effective number of them."""
    mass, squares = rows.reduce(_weight_sums)
    return mass, effective_size(mass, squares)


def imitate(
    problem: Problem,
    rows: Rows,
    method: Method,
    strength: float = 1.0,
    start: Array | None = None,
) -> Array:
    """Return the policy that makes the actions of the weighted `rows` likeliest."""
    mass, effective_rows = mass_and_effective_rows(rows)
    penalty = L2(strength * start_penalty(problem.space, effective_rows), problem.units)
    start = problem.zeros() if start is None else start
    return problem.minimise(Likelihood(mass), rows, penalty, start, method).coef


def imitate_gains(problem: Problem, method: Method) -> Array:
    """Return the policy that imitates the logged actions as far as they did well."""
    rows = by_gain(problem.rows, problem.losses)
    return problem.once("gains", partial(imitate, problem, rows, method))


def copy_logger(problem: Problem, method: Method) -> Array:
    """Return a linear copy of the logger.

    The propensities tell how good a copy is without any held-out rows: the penalty
    is lowered for as long as the copy's probabilities come closer to them.
    """

    def fit() -> Array:
        best_error, best = np.inf, problem.zeros()
        for strength in _LOGGER_STRENGTHS:
            coef = imitate(problem, problem.rows, method, strength, best)
            error = problem.rows.reduce(partial(_log_error, coef.astype(problem.dtype)))
            if error >= best_error:
                break
            best_error, best = error, coef
        return best

    return problem.once("logger", fit)


def _log_error(coef: Array, block: Block) -> float:
    log_likelihoods, _ = block.space.log_likelihood(block.scores(coef), block.codes)
    return block.mass @ (log_likelihoods - block.log_propensities) ** 2


def _gains(high: float, mean_gain: float, block: Block) -> Array:
    return (high - block.losses) / mean_gain


def _reweight(weights_of: Callable[[Block], Array], block: Block) -> Block:
    weights = weights_of(block)
    if block.row_weight is not None:
        weights = weights * block.row_weight
    return replace(block, row_weight=weights)


def _weight_sums(block: Block) -> Array:
    weights = 1.0 if block.row_weight is None else block.row_weight
    return np.array([block.mass.sum(), (block.mass * weights).sum()])
