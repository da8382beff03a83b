"""Cross-validating linear learners that share their groundwork."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skcrm._base.threads import block_threads
from skcrm._base.typing import Array
from skcrm._learners.linear.groundwork import Groundwork
from skcrm._learners.linear.poem import NormPoem
from skcrm._nuisance.loss_model import N_FOLDS, cross_fitting_folds
from skcrm._nuisance.ridge import cross_fit_ridge
from skcrm._optim.problem import Problem
from skcrm._optim.products import linear_scores
from skcrm._risks.rows import WeightedRows
from skcrm._spaces.discrete import Marginals
from skcrm.evaluation._selection import HeldOut

# Scores are multiplied by this: close to the most likely action, which is what
# predict serves, but with less variance.
_SHARPNESS = 4


class Candidate(NamedTuple):
    """One setting of one learner. Each on a path begins where the last ended."""

    path: str
    algorithm: NormPoem


def lay_groundwork(
    problem: Problem, groups: Array | None, seed: int, like: Groundwork | None = None
) -> Groundwork:
    """Fit the loss model, in folds by groups if there are enough of them.

    With `like`, take over its copy of the logger, which sees no loss, and its loss
    model's penalties.
    """
    if groups is not None and len(set(groups)) < N_FOLDS:
        groups = None
    folds = cross_fitting_folds(problem.whole, groups, np.random.RandomState(seed))
    work, settings = Groundwork(problem), None
    if like is not None:
        work.logger, settings = like.logger, like.ridge.settings
    work.ridge = cross_fit_ridge(problem, folds, settings)
    return work


def run_fold(
    whole: Groundwork,
    candidates: list[Candidate],
    split: tuple[Array, Array],
    groups: Array | None,
    seed: int,
) -> list[WeightedRows]:
    """Fit every candidate to a split's training rows, and weigh the held-out ones."""
    problem, (train, test) = whole.problem, split
    with block_threads():
        groups = None if groups is None else groups[train]
        work = lay_groundwork(problem.subset(train), groups, seed, whole)
        log = problem.whole.take(test)
        log = replace(log, losses=problem.losses.standardise(log.losses))

        def on_test(coef: Array) -> Marginals:
            return log.space.distribution(linear_scores(log, coef).astype(np.float64))

        table = work.ridge.tabulate(problem.geometry.clip(log))
        held_out = HeldOut(log, table, on_test(work.logger), problem.n_rows)
        weighed, last = [], dict[str, Array]()
        for path, algorithm in candidates:
            # With no iterations, a warm start would just repeat the last policy.
            first = last.get(path) if algorithm.max_iter else None
            last[path] = algorithm.fit(work, first).coef
            weighed.append(held_out.weigh(on_test(_SHARPNESS * last[path])))
    return weighed
