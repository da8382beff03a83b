"""The learners that CRMClassifierCV tries, and how one fold tries them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from skcrm._base.typing import Array
from skcrm._estimators.counterfactual import CounterfactualLearner, default_alpha
from skcrm._estimators.dr_poem import DRPOEMClassifier
from skcrm._estimators.poem import NormPOEMClassifier
from skcrm._nuisance.loss_model import N_FOLDS, cross_fitting_folds
from skcrm._nuisance.ridge import cross_fit_ridge
from skcrm._optim.problem import Problem
from skcrm._optim.threads import block_threads
from skcrm.evaluation._selection import Evidence, HeldOut

_TILTS = (32.0, 8.0, 4.0, 2.0, 1.0, 0.5, 0.0)


class Entrant(NamedTuple):
    """One setting of one learner. Entrants on the same path warm-start each other."""

    path: str
    learner: CounterfactualLearner


def entrants(problem: Problem, seed: int) -> list[Entrant]:
    """Return what is tried. The first is the loss model's own favourite."""
    alpha = default_alpha("l2", problem.space, problem.n_rows)
    dr_poem = DRPOEMClassifier(random_state=seed)
    tilted = clone(dr_poem).set_params(init="logger", tilt=1.0)
    paths = [
        ("DR-POEM", dr_poem, (10, 1, 0.1)),
        ("DR-POEM near the logger", tilted, (3, 0.3)),
        ("Norm-POEM", NormPOEMClassifier(), (10, 1, 0.1)),
        ("Norm-POEM near the logger", NormPOEMClassifier(init="logger"), (3,)),
    ]
    return [
        Entrant("tilted logger", clone(tilted).set_params(tilt=tilt, max_iter=0))
        for tilt in _TILTS
    ] + [
        Entrant(path, clone(learner).set_params(alpha=factor * alpha))
        for path, learner, factors in paths
        for factor in factors
    ]


def inner_folds(problem: Problem, groups: Array | None, seed: int) -> Array:
    """Return the loss model's folds, by groups if there are enough of them."""
    if groups is not None and len(set(groups)) < N_FOLDS:
        groups = None
    return cross_fitting_folds(problem.whole, groups, np.random.RandomState(seed))


def run_fold(
    problem: Problem,
    field: list[Entrant],
    split: tuple[Array, Array],
    groups: Array | None,
    seed: int,
) -> list[Evidence]:
    """Fit every entrant to a split's training rows, and return the held-out evidence.

    The logger's copy, which sees no loss, and the loss model's penalties are those of
    the whole `problem`.
    """
    train, test = split
    with block_threads():
        part, logger = problem.subset(train), problem.shared["logger"]
        folds = inner_folds(part, None if groups is None else groups[train], seed)
        ridge = cross_fit_ridge(
            part, folds, logger, problem.shared["loss_model"].settings
        )
        part.shared.update(logger=logger, loss_model=ridge)
        block = problem.whole.take(test)
        block = replace(block, losses=problem.losses.standardise(block.losses))
        table = ridge.tabulate(problem.geometry.clip(block))
        held_out = HeldOut(block, table, logger)
        evidence = []
        walkers: dict[str, Any] = {}
        for path, learner in field:
            walker = walkers.setdefault(path, clone(learner))
            # With no iterations, a warm start would just repeat the last policy.
            settings = learner.get_params() | {"warm_start": learner.max_iter > 0}
            walker.set_params(**settings)._fit_problem(part)
            evidence.append(held_out.evidence(part.restrict(walker._stored_coef())))
    return evidence
