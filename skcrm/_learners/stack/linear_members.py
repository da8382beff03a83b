"""Members that are linear in a view. They suit every kind and number of actions."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.blocks import LocalBlocks
from skcrm._learners.stack.prediction import Fitted, tabulate
from skcrm._learners.stack.targets import (
    CrossFit,
    Member,
    Splits,
    Targets,
    held_out_table,
)
from skcrm._nuisance.imitation import (
    copy_logger,
    mass_and_effective_rows,
    start_penalty,
)
from skcrm._nuisance.ridge import cross_fit_ridge
from skcrm._optim.block import Block
from skcrm._optim.minimisers import FullBatch
from skcrm._optim.penalties.l2 import L2
from skcrm._optim.problem import Problem
from skcrm._optim.products import linear_scores
from skcrm._optim.terms.likelihood import Likelihood


@dataclass
class LoggerCopy(Member):
    """A linear copy of the logger. It sees no loss, so it needs no folds."""

    fitted: Fitted
    view = "numbers"

    @classmethod
    def of(cls, log: Block) -> "LoggerCopy":
        """Fit the copy."""
        problem = _problem(log, cls.view)
        coef = copy_logger(problem, FullBatch())
        return cls(_stored("logits", cls.view, problem, coef))

    def cross_fit(self, targets: Targets, splits: Splits) -> CrossFit:
        return CrossFit(tabulate(self.fitted, targets.views), self.fitted)


@dataclass
class AdditiveRidge(Member):
    """The package's ridge regression, with an effect for each class or label."""

    view: str

    def cross_fit(self, targets: Targets, splits: Splits) -> CrossFit:
        # Its own linear baseline, fitted with the effects, is less noisy than ours.
        losses = targets.log.losses - targets.baseline[:, 1]
        problem = _problem(targets.block(self.view, losses=losses), self.view)
        ridge = cross_fit_ridge(problem, splits)
        coef = ridge.coef.copy()
        # The ridge measures its effects from the mean action, and a table from none.
        coef[:, 0] -= coef[:, 1:] @ ridge.mean_action
        return CrossFit(ridge.table, _stored("ridge", self.view, problem, coef))


@dataclass
class Logistic(Member):
    """Logistic regression of the logged actions, weighted by their gains.

    Its penalty is lowered tenfold for as long as held-out actions become likelier.
    """

    view: str
    strength: float

    def cross_fit(self, targets: Targets, splits: Splits) -> CrossFit:
        log = targets.block(self.view)
        gains = targets.gains * (1 if log.row_weight is None else log.row_weight)
        problem = _problem(replace(log, row_weight=gains), self.view)
        trains = [_gaining(problem, train) for train, _ in splits]
        tests = [_gaining(problem, test) for _, test in splits]
        coefs = [problem.zeros()] * len(splits)
        best_fit, best, chosen = -np.inf, coefs, self.strength
        for strength in self.strength / 10.0 ** np.arange(5):
            coefs = list(map(partial(_imitate, problem, strength), trains, coefs))
            fit = sum(map(_log_likelihood, tests, coefs))
            if fit <= best_fit:
                break
            best_fit, best, chosen = fit, coefs, strength
        fits = (_stored("softmax", self.view, problem, coef) for coef in best)
        table = held_out_table(fits, targets, splits)
        coef = _imitate(problem, chosen, problem.whole, np.mean(best, axis=0))
        return CrossFit(table, _stored("softmax", self.view, problem, coef))


def _imitate(problem: Problem, strength: float, log: Block, start: Array) -> Array:
    """Maximise the likelihood, with a penalty in the problem's own units."""
    if not len(log):
        return start
    rows = LocalBlocks(log)
    mass, effective_rows = mass_and_effective_rows(rows)
    penalty = L2(strength * start_penalty(problem.space, effective_rows), problem.units)
    return problem.minimise(Likelihood(mass), rows, penalty, start, FullBatch()).coef


def _problem(log: Block, view: str) -> Problem:
    # The scales of the kernel's features are its prior, so they stay as they are.
    return Problem(LocalBlocks(log), log.space, scaled=view != "kernel")


def _stored(form: str, view: str, problem: Problem, coef: Array) -> Fitted:
    return {"form": form, "view": view, "coef": problem.expand(coef).astype(np.float32)}


def _gaining(problem: Problem, rows: Array) -> Block:
    return problem.whole.take(rows[problem.whole.mass[rows] > 0])


def _log_likelihood(log: Block, coef: Array) -> float:
    if not len(log):
        return 0.0
    return log.mass @ log.space.log_likelihood(linear_scores(log, coef), log.codes)[0]
