"""The built-in loss model: ridge regression that is additive over the action's parts.

    δ̂(x, a) = b(x) + Σ_j (a_j − reference_j) · f_j(x)

with linear ``b`` and ``f_j``. The products ``x ⊗ a`` are never formed: ``b`` and the
``f_j`` are the columns of one score matrix. Losses are in standard deviations.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skcrm._base.typing import Array
from skcrm._policies import ActionSpace, Ragged
from skcrm._training.block import Block
from skcrm._training.methods import FullBatch
from skcrm._training.objective import Objective
from skcrm._training.penalties.l2 import L2
from skcrm._training.problem import Problem
from skcrm._training.rows import LocalRows
from skcrm._training.terms.squares import SquaredError

_METHOD = FullBatch(max_iter=100, tol=1e-4)
_PENALTY_STEP = 10**0.5
_MOST_PENALTIES = 16


class LossTable(NamedTuple):
    """A modelled loss for every row and action: ``baseline + Σ indicators·effects``."""

    baseline: Array
    effects: Array

    def expected(self, space: ActionSpace, probabilities: Array) -> Array:
        """Return each row's modelled loss under a policy, or for given indicators."""
        return self.baseline + space.row_sums(probabilities * self.effects)


class RidgeFit(NamedTuple):
    """The cross-fitted table, and the coefficients of the ``f_j`` on all rows."""

    table: LossTable
    effect_coef: Array


def cross_fit_ridge(
    problem: Problem, whole: Block, folds: Array, ratio=1.0, mult=1.0
) -> RidgeFit:
    """Fit the model to `whole`, with the penalty that predicts held-out folds best."""
    block = _with_contrasts(whole)
    entry_mass = block.space.per_entry(block.mass)
    curvature = (entry_mass * block.values**2).sum(axis=0) / problem.mass + 1e-12
    held_out = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    trains = [block.take(np.flatnonzero(folds != fold)) for fold in np.unique(folds)]
    train_rows = [LocalRows(train) for train in trains]
    tests = [block.take(rows) for rows in held_out]
    shape = np.ones(block.values.shape[1])
    shape[0] = ratio

    def fit(rows: LocalRows, alpha: float, start: Array) -> Array:
        term = SquaredError(rows.whole.mass.sum(), curvature)
        objective = Objective(term, rows, problem.dtype)
        penalty = L2(alpha * shape / term.mass, problem.units)
        geometry = problem.geometry
        return _METHOD.minimise(
            objective, penalty, start, geometry, geometry.centred
        ).coef

    def error(test: Block, coef: Array) -> float:
        term = SquaredError(1.0, curvature)
        return term.forward(test, test.scores(coef.astype(problem.dtype)))[0]

    coefs = [np.zeros((len(problem.columns) + 1, len(curvature)))] * len(tests)
    alpha = (
        problem.mass
        * problem.geometry.variances.max(initial=1e-12)
        * curvature[1:].mean()
        * 3
    )
    best_error, best_alpha, best = np.inf, alpha, coefs
    for _ in range(_MOST_PENALTIES):
        coefs = [fit(rows, alpha, c) for rows, c in zip(train_rows, coefs, strict=True)]
        total = sum(map(error, tests, coefs))
        if total >= best_error:
            break
        best_error, best_alpha, best = total, alpha, coefs
        alpha /= _PENALTY_STEP
    scores = np.empty(block.values.shape)
    for rows, test, coef in zip(held_out, tests, best, strict=True):
        scores[block.space.take(rows)[1]] = test.scores(coef.astype(problem.dtype))
    coef = fit(LocalRows(block), best_alpha * mult, np.mean(best, axis=0))
    effects = scores[:, 1:]
    logged = block.space.row_sums(scores * block.values)
    baseline = logged - block.space.row_sums(
        block.space.indicators(block.codes) * effects
    )
    return RidgeFit(LossTable(baseline, effects), coef[:, 1:])


def _with_contrasts(block: Block) -> Block:
    space = block.space
    indicators = space.indicators(block.codes)
    if isinstance(space, Ragged):
        # b(x) is linear in the mean of the row's candidates.
        first = reference = space.uniform()
    else:
        first = np.ones((len(block), 1))
        reference = block.mass @ indicators / block.mass.sum()
    if block.values is not None:
        reference = block.values
    contrasts = np.hstack([first, indicators - reference])
    return replace(block, values=contrasts.astype(block.features.dtype))
