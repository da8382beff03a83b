"""The ranker's loss model: a ridge regression, a forest and the logger's own scores.

Each gives every candidate an effect. Non-negative least squares blends their
out-of-fold effects on the logged losses, in the additive model of `SlateRidge`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import nnls
from sklearn.ensemble import ExtraTreesRegressor

from skcrm._base.seeds import MAX_SEED
from skcrm._base.typing import Array, Matrix
from skcrm._data.folds import Splits, held_out_rows
from skcrm._learners.ranking.scores import (
    Scorer,
    forest_inputs,
    forest_predictions,
)
from skcrm._nuisance.slate_ridge import SlateErrors, SlateRidge, held_out_scores
from skcrm._optim.problem import Problem
from skcrm._spaces.ranking.slates import SlateLosses

_N_TREES = 100
_LEAST_PER_LEAF = 20
_MOST_LEAVES = 400
_MOST_FOREST_ROWS = 30_000
_MOST_FOREST_COLUMNS = 1000
# A member stays if it lowers the held-out squared error by this many noise variances.
_LEAST_GAIN = 4


@dataclass
class Blend:
    """The blended model. Effects are modelled losses, so lower is better."""

    #: The mean of the splits' models, which gives the effects of new candidates.
    scorer: Scorer
    #: Each logged candidate's effect, from a model that did not see its row.
    effects: Array
    losses: SlateLosses
    discounts: Array


def fit_blend(
    problem: Problem,
    splits: Splits,
    logger: Array,
    n_jobs: int | None,
    rng: np.random.RandomState,
) -> Blend:
    """Fit the members to each split, and blend them. `logger` is its copy's `coef`."""
    log, space, ridge = problem.whole, problem.whole.space, SlateRidge(problem)
    coefs = ridge.cross_fit(splits)
    by_ridge, levels = ridge.held_out(coefs, splits)
    columns = _forest_columns(log.features[ridge.entries[:_MOST_FOREST_ROWS]])
    by_forest, forests = np.zeros(len(by_ridge)), []
    for coef, (train, test) in zip(coefs, splits, strict=True):
        targets, weights = ridge.targets(coef, train)
        # A tree takes a variance below 1e-16 for none. The blend restores the units.
        targets /= np.ptp(log.losses) or 1
        items = rng.permutation(np.flatnonzero(weights))[:_MOST_FOREST_ROWS]
        if len(columns) and len(items):
            inputs = forest_inputs(log.features[ridge.entries[items]], columns)
            forest = _forest(len(items), -(-_N_TREES // len(splits)), n_jobs, rng)
            forest.fit(
                np.asfortranarray(inputs), targets[items], sample_weight=weights[items]
            )
            forests.append(forest.set_params(n_jobs=None))
            entries = space.take(test)[1]
            by_forest[entries] = forest_predictions(
                forest, log.features[entries], columns
            )
    by_logger = -space.centred(held_out_scores(problem, [logger], []))
    members = np.array([by_ridge, space.centred(by_forest), by_logger])
    logged = space.entries(log.codes)
    by_slot = [*members[:, logged], levels[:, None]]
    shares = _blend(ridge.errors, by_slot, ridge.mass_of(held_out_rows(splits)))
    coef = shares[0] * np.mean(coefs, axis=0)[0] - shares[2] * logger
    forests = forests if shares[1] else []
    scorer = Scorer(coef, forests, shares[1], problem.columns[columns])
    effects, levels = shares[:3] @ members, shares[3] * levels
    losses = ridge.errors.tabulate(effects, effects[logged], levels, log.mass)
    return Blend(scorer, effects, losses, ridge.errors.discounts)


def _forest_columns(features: Matrix) -> Array:
    """Return the columns that are filled most often, and often enough for a leaf."""
    counts = np.asarray((features != 0).sum(axis=0)).ravel()
    columns = np.argsort(-counts, kind="stable")[:_MOST_FOREST_COLUMNS]
    return np.sort(columns[counts[columns] >= _LEAST_PER_LEAF])


def _forest(
    n_rows: int, n_trees: int, n_jobs: int | None, rng: np.random.RandomState
) -> Any:
    return ExtraTreesRegressor(
        n_trees,
        min_samples_leaf=max(_LEAST_PER_LEAF, n_rows // _MOST_LEAVES),
        max_features=0.25,
        n_jobs=n_jobs,
        random_state=rng.randint(MAX_SEED),
    )


def _blend(errors: SlateErrors, members: list[Array], mass: Array) -> Array:
    """Return a share for each member's values in the slots. The last is the baseline.

    Members are left out, the least useful first, while that costs next to nothing.
    """
    # The intercepts absorb a shift, but would leave rounding errors of its size.
    losses = errors.losses - errors.losses[errors.reach > 0].min()
    columns = [*map(errors.observe, members), losses]
    pulls = [errors.precision(column, mass) for column in columns]
    gram = np.array([[np.vdot(column, pull) for pull in pulls] for column in columns])
    norms = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    values, axes = np.linalg.eigh(gram / np.outer(norms, norms))
    root = np.sqrt(values.clip(0))[:, None] * axes.T

    def fit(is_used: Array) -> tuple[Array, float]:
        shares, distance = nnls(root[:, :-1] * is_used, root[:, -1])
        return shares, distance**2

    n_observations = np.count_nonzero(mass[:, None] * errors.reach)
    shares, error = fit(np.ones(len(members)))
    while shares.any():
        is_used = shares > 0
        fewer = [
            fit(is_used & ~out) for out in np.eye(len(members), dtype=bool)[is_used]
        ]
        simpler, its_error = min(fewer, key=lambda found: found[1])
        if its_error - error > _LEAST_GAIN * error / n_observations:
            break
        shares, error = simpler, its_error
    return shares * norms[-1] / norms[:-1]
