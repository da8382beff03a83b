"""The models that fits to one problem start from, each made once."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from skcrm._base.typing import Array, Seed
from skcrm._data.blocks import LocalBlocks
from skcrm._nuisance.imitation import copy_logger, imitate, imitate_gains
from skcrm._nuisance.loss_model import RegressorModel, cross_fitting_folds
from skcrm._nuisance.ridge import Ridge, cross_fit_ridge
from skcrm._optim.minimisers import FullBatch, Method
from skcrm._optim.problem import Problem
from skcrm._optim.products import linear_scores
from skcrm._spaces import LossTable


@dataclass
class Groundwork:
    """A problem with a copy of its logger and a model of its loss, made on demand.

    Assign `logger` or `ridge` to use one that was fitted elsewhere.
    """

    problem: Problem
    #: Fits the imitations.
    method: Method = field(default_factory=FullBatch)
    #: A user's model of the loss, in place of the ridge.
    regressor: Any = None
    random_state: Seed = None

    @cached_property
    def logger(self) -> Array:
        """The coefficients of a linear copy of the logger."""
        return copy_logger(self.problem, self.method)

    @cached_property
    def imitation(self) -> Array:
        """The policy that imitates the logged actions as far as they did well."""
        return imitate_gains(self.problem, self.method)

    @cached_property
    def ridge(self) -> Ridge:
        """The built-in loss model."""
        problem, rng = self.problem, check_random_state(self.random_state)
        if problem.whole.is_sparse and not problem.geometry.density.all():
            # partial_fit keeps the empty columns, which the ridge need not.
            fit_intercept = problem.geometry.centred
            used = Problem(problem.rows, problem.space, fit_intercept=fit_intercept)
            if len(used.columns) < len(problem.columns):
                return Groundwork(used, random_state=rng).ridge
        folds = cross_fitting_folds(problem.whole, None, rng)
        return cross_fit_ridge(problem, folds)

    @cached_property
    def loss_table(self) -> LossTable:
        """The cross-fitted model of the standardised losses."""
        if self.regressor is None:
            return self.ridge.table
        rng, losses = check_random_state(self.random_state), self.problem.losses
        whole = self.problem.with_all_columns()
        folds = cross_fitting_folds(whole, None, rng)
        baseline, effects = RegressorModel(self.regressor, rng).cross_fit(whole, folds)
        return LossTable(losses.standardise(baseline), effects / losses.scale)

    @cached_property
    def preference(self) -> Array:
        """Coefficients whose scores are high where the modelled loss is low."""
        if self.regressor is None:
            return self._normalised(-self.ridge.coef[:, 1:])
        whole = self.problem.whole
        best = replace(whole, codes=whole.space.mode(-self.loss_table.effects))
        return self._normalised(imitate(self.problem, LocalBlocks(best), FullBatch()))

    def _normalised(self, coef: Array) -> Array:
        """Scale scores to variance 1 for each choice, under uniformly drawn actions."""
        whole = self.problem.geometry.clip(self.problem.whole)
        space, scores = whole.space, linear_scores(whole, coef)
        uniform = np.broadcast_to(space.uniform(), scores.shape)
        variances = space.row_sums(scores * space.expectation_gradient(uniform, scores))
        variance = whole.mass @ variances / (self.problem.mass * space.n_choices)
        return coef / np.sqrt(variance) if variance > 1e-20 else 0 * coef
