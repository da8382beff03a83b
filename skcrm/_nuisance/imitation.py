"""Policies fitted by likelihood to the logged actions: starts and anchors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.blocks import Blocks, LocalBlocks
from skcrm._data.folds import Splits
from skcrm._optim.block import Block
from skcrm._optim.losses import LossSummary
from skcrm._optim.minimisers import FullBatch, Method
from skcrm._optim.penalties.l2 import L2
from skcrm._optim.problem import Problem
from skcrm._optim.products import linear_scores
from skcrm._optim.terms.likelihood import Likelihood
from skcrm._risks.overlap import effective_size
from skcrm._spaces import ActionSpace

_LOGGER_STRENGTHS = (100, 10, 1, 0.1, 0.01)


def start_penalty(space: ActionSpace, effective_rows: float) -> float:
    """Return the L2 factor of a start.

    A policy's weights are products over its choices, so with many labels a little
    overfitting in each makes them explode. The penalty grows to match.
    """
    return (0.2 + 0.5 * (space.n_choices - 1)) / effective_rows


def by_gain(rows: Blocks, losses: LossSummary, power: float, n_rows: float) -> Blocks:
    """Return the rows, weighted by their gain over a power of their propensity.

    The gain is how far the loss lies below the mean, or 1 if all losses are equal. A
    propensity counts as at least ``1 / n_rows``.
    """
    return reweight(rows, partial(_gains, losses, power, -np.log(n_rows)))


def reweight(rows: Blocks, weights_of: Callable[[Block], Array]) -> Blocks:
    """Return the rows with their `row_weight` multiplied by ``weights_of(block)``."""
    return rows.map(partial(_reweight, weights_of))


def mass_and_effective_rows(rows: Blocks) -> tuple[float, float]:
    """Return the rows' total weight, and Kish's effective number of them."""
    mass, squares = rows.reduce(_weight_sums)
    return mass, effective_size(mass, squares)


def imitate(
    problem: Problem,
    rows: Blocks,
    method: Method,
    strength: float = 1.0,
    start: Array | None = None,
) -> Array:
    """Return the policy that makes the actions of the weighted `rows` likeliest."""
    mass, effective_rows = mass_and_effective_rows(rows)
    problem = problem.in_spreads()
    penalty = L2(strength * start_penalty(problem.space, effective_rows), problem.units)
    start = problem.zeros() if start is None else start
    return problem.minimise(Likelihood(mass), rows, penalty, start, method).coef


def copy_logger(problem: Problem, method: Method) -> Array:
    """Return a linear copy of the logger.

    The propensities tell how good a copy is without any held-out rows: the penalty
    is lowered for as long as the copy's probabilities come closer to them.
    """
    best_error, best = np.inf, problem.zeros()
    for strength in _LOGGER_STRENGTHS:
        coef = imitate(problem, problem.rows, method, strength, best)
        error = problem.rows.reduce(partial(_log_error, coef))
        if error >= best_error:
            break
        best_error, best = error, coef
    return best


def held_out_logger_scores(log: Block, splits: Splits) -> Array:
    """Return each row's scores under a linear copy of the logger that never saw it.

    With no propensities to go by, the penalty is lowered for as long as the held-out
    actions become likelier.
    """
    problem, method = Problem(LocalBlocks(log), log.space), FullBatch(tol=1e-6)
    parts = [problem.subset(train) for train, _ in splits]
    coefs = [problem.zeros()] * len(splits)
    best_fit, best = -np.inf, linear_scores(problem.whole, problem.zeros())
    for strength in 10.0 ** np.arange(4, -3, -1):
        pairs, scores = zip(parts, coefs, strict=True), np.empty_like(best)
        coefs = [imitate(p, p.rows, method, strength, coef) for p, coef in pairs]
        for coef, (_, test) in zip(coefs, splits, strict=True):
            scores[log.space.take(test)[1]] = linear_scores(
                problem.whole.take(test), coef
            )
        fit = log.space.log_likelihood(scores.copy(), log.codes)[0].sum()
        if fit < best_fit:
            break
        best_fit, best = fit, scores
    return best


def _log_error(coef: Array, block: Block) -> float:
    scores = linear_scores(block, coef)
    log_likelihoods, _ = block.space.log_likelihood(scores, block.codes)
    return block.mass @ (log_likelihoods - block.log_propensities) ** 2


def _gains(losses: LossSummary, power: float, least: float, block: Block) -> Array:
    gains = np.maximum(-losses.standardise(block.losses), losses.low == losses.high)
    if not power:
        return gains
    return gains * np.exp(-power * np.maximum(block.log_propensities, least))


def _reweight(weights_of: Callable[[Block], Array], block: Block) -> Block:
    weights = weights_of(block)
    if block.row_weight is not None:
        weights = weights * block.row_weight
    return replace(block, row_weight=weights)


def _weight_sums(block: Block) -> Array:
    weights = 1.0 if block.row_weight is None else block.row_weight
    return np.array([block.mass.sum(), (block.mass * weights).sum()])
