"""The built-in loss model: ridge regression that is additive over the action's parts.

    δ̂(x, a) = b(x) + Σ_j (a_j − reference_j) · f_j(x)

with linear ``b`` and ``f_j``. The products ``x ⊗ a`` are never formed: ``b`` and the
``f_j`` are the columns of one score matrix. Losses are in standard deviations.

The reference is the mean action.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.blocks import LocalBlocks
from skcrm._data.folds import Splits, splits_of
from skcrm._optim.block import Block
from skcrm._optim.minimisers import FullBatch
from skcrm._optim.objective import Objective
from skcrm._optim.penalties.l2 import L2
from skcrm._optim.problem import Problem
from skcrm._optim.products import linear_scores
from skcrm._optim.terms.squares import SquaredError
from skcrm._spaces import LossTable

_METHOD = FullBatch(max_iter=100, tol=2e-4)
_STEPS = 10 ** (np.arange(1, 18) / 2)
# A walk along the penalties ends at a clear rise in error, or after idle steps.
_CLEAR_RISE = 1.001
_PATIENCE = 3
# An action's mean effect is pulled to 0 by at most this many imagined rows.
_MOST_PRIOR_ROWS = 100


class RidgeSettings(NamedTuple):
    """The penalties on ``b`` and the ``f_j``, beside a sum of squared errors."""

    on_baseline: float
    on_effects: float


@dataclass
class Ridge:
    """The model fitted to all rows, and the table of its cross-fitted versions."""

    coef: Array
    settings: RidgeSettings
    mean_action: Array
    table: LossTable

    def tabulate(self, block: Block) -> LossTable:
        """Return the model's table for other rows."""
        design = _with_design(block, self.mean_action)
        return _table(design, linear_scores(design, self.coef))


def cross_fit_ridge(
    problem: Problem,
    folds: Array | Splits,
    settings: RidgeSettings | None = None,
) -> Ridge:
    """Fit the model, by default with the settings that predict held-out folds best.

    `folds` is each row's fold, or a list of training and test rows. The table's
    entries are 0 for rows that are never held out.
    """
    if not isinstance(folds, list):
        folds = splits_of(folds)
    validation = _Validation(problem, folds)
    if settings is not None:
        return validation.refit(validation.run(settings, None))
    shared = _lower_penalty(validation)
    return validation.refit(_raise_effect_penalty(validation, shared))


def _lower_penalty(validation: "_Validation") -> "_Trial":
    """Find one penalty for all coefficients, since only the log can tell its noise."""
    problem = validation.problem
    # Strong enough to flatten the widest column's coefficient.
    variance = problem.geometry.variances.max(initial=1e-12)
    top = 30 * problem.mass * variance * validation.curvature[1:].mean()
    flat = validation.run(RidgeSettings(top, top), None)
    return validation.walk(flat, (RidgeSettings(a, a) for a in top / _STEPS))


def _raise_effect_penalty(validation: "_Validation", best: "_Trial") -> "_Trial":
    """Shrink the ``f_j`` further: actions often matter much less than contexts do."""
    alpha = best.settings.on_baseline
    return validation.walk(best, (RidgeSettings(alpha, a) for a in alpha * _STEPS))


class _Trial(NamedTuple):
    error: float
    settings: RidgeSettings
    coefs: list[Array]
    held_out_scores: Array


class _Validation:
    """Fits to the folds of a problem."""

    def __init__(self, problem: Problem, splits: Splits) -> None:
        # One far value would decide a squared error.
        whole = problem.geometry.clip(problem.whole)
        indicators = whole.space.indicators(whole.codes)
        entry_mass = whole.space.per_entry(whole.mass)
        self.mean_action = (entry_mass * indicators).sum(axis=0) / problem.mass
        self.problem = problem
        whole = replace(whole, losses=problem.losses.standardise(whole.losses))
        self.block = _with_design(whole, self.mean_action)
        squares = (entry_mass * self.block.values**2).sum(axis=0)
        self.curvature = squares / problem.mass + 1 / problem.n_rows
        self.folds = [
            (
                LocalBlocks(self.block.take(train)),
                self.block.take(test),
                whole.space.take(test)[1],
            )
            for train, test in splits
        ]

    def run(self, settings: RidgeSettings, previous: _Trial | None) -> _Trial:
        zeros = np.zeros((len(self.problem.columns) + 1, len(self.curvature)))
        starts = [zeros] * len(self.folds) if previous is None else previous.coefs
        scores, coefs = np.zeros(self.block.values.shape), []
        for (train, test, entries), start in zip(self.folds, starts, strict=True):
            coefs.append(self._fit(train, settings, start))
            scores[entries] = linear_scores(test, coefs[-1])
        error, _ = SquaredError(1, self.curvature).forward(self.block, scores.copy())
        return _Trial(error, settings, coefs, scores)

    def walk(self, best: _Trial, path: Iterable[RidgeSettings]) -> _Trial:
        trial, n_idle = best, 0
        for settings in path:
            trial, n_idle = self.run(settings, trial), n_idle + 1
            if trial.error < best.error:
                best, n_idle = trial, 0
            if trial.error > _CLEAR_RISE * best.error or n_idle == _PATIENCE:
                break
        return best

    def refit(self, trial: _Trial) -> Ridge:
        start = np.mean(trial.coefs, axis=0)
        coef = self._fit(LocalBlocks(self.block), trial.settings, start)
        table = _table(self.block, trial.held_out_scores)
        return Ridge(coef, trial.settings, self.mean_action, table)

    def _fit(self, rows: LocalBlocks, settings: RidgeSettings, start: Array) -> Array:
        geometry, mass = self.problem.geometry, rows.whole.mass.sum()
        alphas = np.full(len(self.curvature), settings.on_effects / mass)
        alphas[0] = settings.on_baseline / mass
        # A mean effect is expected to be as large as all the features' together.
        spread = geometry.variances.sum()
        row_mass = self.problem.mass / self.problem.n_rows
        prior = settings.on_effects / spread if spread > 1e-12 else row_mass
        on_means = min(prior, _MOST_PRIOR_ROWS * row_mass) / mass
        term = SquaredError(mass, self.curvature + on_means)
        objective = _WithShrunkMeans(
            term, rows, self.problem.dtype, geometry.centre, on_means
        )
        penalty = L2(alphas, self.problem.units)
        return _METHOD.minimise(
            objective, penalty, start, geometry, geometry.centred
        ).coef


@dataclass
class _WithShrunkMeans(Objective):
    """Penalises the mean of each ``f_j``, which for a rare action is mostly noise."""

    centre: Array
    alpha: float

    def __call__(self, coef: Array) -> tuple[float, Array]:
        value, gradient = super().__call__(coef)
        mean_row = np.append(self.centre, 1)
        means = mean_row @ coef
        means[0] = 0
        gradient += mean_row[:, None] @ (self.alpha * means[None])
        return value + self.alpha / 2 * means @ means, gradient


def _with_design(block: Block, mean_action: Array) -> Block:
    """Set `values` to the factors of ``b`` and the ``f_j`` in the logged loss."""
    design = block.space.additive_design(block.codes, mean_action)
    return replace(block, values=design.astype(block.features.dtype))


def _table(design: Block, scores: Array) -> LossTable:
    space, effects = design.space, scores[:, 1:].astype(np.float64)
    logged_effects = space.row_sums(space.indicators(design.codes) * effects)
    return LossTable(space.row_sums(scores * design.values) - logged_effects, effects)
