"""Cross-validating linear learners that share their groundwork."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skcrm._base.threads import block_threads
from skcrm._base.typing import Array
from skcrm._data.folds import Split, Splits
from skcrm._learners.linear.groundwork import Groundwork
from skcrm._learners.linear.overlap import count_served
from skcrm._learners.linear.poem import NormPoem
from skcrm._nuisance.loss_model import N_FOLDS, cross_fitting_folds
from skcrm._nuisance.ridge import cross_fit_ridge
from skcrm._optim.problem import Problem
from skcrm._optim.products import linear_scores
from skcrm._risks.rows import WeightedRows
from skcrm._spaces.discrete import Marginals
from skcrm.evaluation._selection import HeldOut

# From this many rows, and this many per coefficient, strong penalties are needless.
_LONG_ROWS = 50_000
_LONG_ROWS_PER_COEFFICIENT = 100
# The held-out rows that a long log first gets, and the most that it gets.
_HELD_OUT_ROWS = (50_000, 200_000)


class Fold(NamedTuple):
    """What one split's held-out rows say of each algorithm."""

    rows: list[WeightedRows]
    #: In how many of them each algorithm chooses each action.
    served: Array


def is_long_log(problem: Problem) -> bool:
    """Tell whether the log is so long that fewer candidates and folds will do."""
    n_coefficients = (len(problem.columns) + 1) * problem.space.n_columns
    least = max(_LONG_ROWS, _LONG_ROWS_PER_COEFFICIENT * n_coefficients)
    return len(problem.whole) >= least


def stages(splits: Splits) -> list[Splits]:
    """Return a long log's first splits, and those to add if they settle nothing."""
    held_out = np.cumsum([len(test) for _, test in splits])
    first, last = np.searchsorted(held_out, _HELD_OUT_ROWS) + 1
    return [stage for stage in (splits[:first], splits[first:last]) if stage]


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
    algorithms: list[NormPoem],
    split: Split,
    groups: Array | None,
    seed: int,
) -> Fold:
    """Fit every algorithm to a split's training rows, and weigh the held-out ones."""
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
        rows, served = [], []
        for coef in _fit_each(work, algorithms):
            rows.append(held_out.weigh(on_test(coef)))
            served.append(count_served(coef, log))
    return Fold(rows, np.array(served))


def _fit_each(work: Groundwork, algorithms: list[NormPoem]) -> Iterator[Array]:
    """Yield each one's coefficients.

    Neighbours that differ only in `sharpness` share a fit. If they differ in `alpha`
    too, the second begins where the first ended.
    """
    last, coef = None, work.problem.zeros()
    for algorithm in algorithms:
        plain = replace(algorithm, sharpness=1.0)
        if plain != last and plain.max_iter == 0:
            coef = plain.start(work)
        elif plain != last:
            is_warm = last is not None and plain == replace(last, alpha=plain.alpha)
            coef = plain.fit(work, coef if is_warm else None).coef
        last = plain
        yield algorithm.sharpness * coef
