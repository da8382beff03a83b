"""The doubly robust learner."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_regressor
from sklearn.utils import check_random_state

from skcrm._base.parameters import check_number
from skcrm._base.typing import Array, Seed
from skcrm._estimators.counterfactual import CounterfactualLearner
from skcrm._estimators.docstrings import with_shared_docs
from skcrm._nuisance.imitation import copy_logger, imitate
from skcrm._nuisance.loss_model import cross_fit_regressor, cross_fitting_folds
from skcrm._nuisance.ridge import LossTable, cross_fit_ridge
from skcrm._optim.losses import LossSummary
from skcrm._optim.minimisers import FullBatch
from skcrm._optim.problem import Problem
from skcrm._optim.rows import LocalRows, Rows


@with_shared_docs(tol="1e-3")
class DRPOEMClassifier(CounterfactualLearner):
    """Learn a policy from a log by minimising its doubly robust risk.

    It fits a model δ̂ of the loss, starts from the policy that the model implies, and
    minimises ``mean(E_h[δ̂(x,·)])`` plus Norm-POEM's objective on the residuals
    ``δ − δ̂(x,a)``. Each row's δ̂ comes from the other two of three folds.

    Parameters
    ----------
    {risk}
    loss_model : regressor or None, default=None
        None is ridge regression with a linear effect of the context for each label or
        class, which picks its own penalty. A regressor sees the features beside the
        action's 0/1 indicators, or a candidate's features, so it must find their
        interactions itself. Multilabel actions are too many to ask it about: δ̂ is
        then its additive expansion, averaged around four actions drawn from the log.
    {penalty}
    init : {"auto", "logger", "zeros"}, default="auto"
        The start: the loss model's scores times `tilt`; those added to a fitted copy
        of the logger; or the uniform policy.
    tilt : float, default=3.0
        How strongly the start follows the loss model, as the standard deviation of
        the model's part of an action's score, for each label or choice.
        `partial_fit` has Norm-POEM's start, and does not use it.
    {solver}

    Attributes
    ----------
    {policy}
    {fit}

    See Also
    --------
    CRMClassifierCV : Tries this and other learners, and needs no settings.
    """

    # Pickles name the public path, so that they outlive a move of this file.
    __module__ = "skcrm"

    def __init__(
        self,
        *,
        M: float | str = "auto",
        lam: float = 1.0,
        loss_model: Any = None,
        penalty: str | None = "l2",
        alpha: float | str = "auto",
        init: str = "auto",
        tilt: float = 3.0,
        cauchy_scale: float = 1.0,
        fit_intercept: bool = True,
        solver: str = "lbfgs",
        max_iter: int = 1000,
        tol: float = 1e-3,
        batch_size: int = 256,
        learning_rate: float = 0.5,
        warm_start: bool = False,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            M=M,
            lam=lam,
            penalty=penalty,
            alpha=alpha,
            init=init,
            cauchy_scale=cauchy_scale,
            fit_intercept=fit_intercept,
            solver=solver,
            max_iter=max_iter,
            tol=tol,
            batch_size=batch_size,
            learning_rate=learning_rate,
            warm_start=warm_start,
            random_state=random_state,
            verbose=verbose,
        )
        self.loss_model = loss_model
        self.tilt = tilt

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("tilt", self.tilt, 0)
        model = self.loss_model
        if model is not None and not (
            hasattr(model, "__sklearn_tags__") and is_regressor(model)
        ):
            raise ValueError(
                f"loss_model must be a scikit-learn regressor or None; got {model!r}."
            )

    def _prepare(self, problem: Problem) -> None:
        self._table(problem)

    def _start(self, problem: Problem) -> Array:
        base = super()._start(problem) if self.init != "auto" else problem.zeros()
        if self.init == "zeros":
            return base
        return base + self.tilt * problem.once(
            "preference", lambda: _normalised(problem, self._preference(problem))
        )

    def _risk_rows(self, problem: Problem, losses: LossSummary) -> Rows:
        whole, table = problem.whole, self._table(problem)
        logged = table.expected(whole.space, whole.space.indicators(whole.codes))
        residuals = problem.losses.standardise(whole.losses) - logged
        # In partial_fit, the unit is the spread of all losses so far.
        unit = problem.losses.scale / losses.scale
        effects = (unit * table.effects).astype(problem.dtype)
        return LocalRows(replace(whole, losses=unit * residuals, values=effects))

    def _table(self, problem: Problem) -> LossTable:
        """Return the cross-fitted model of the standardised losses."""
        model = problem.once("loss_model", lambda: self._cross_fit(problem))
        return model.table if self.loss_model is None else model

    def _cross_fit(self, problem: Problem) -> Any:
        rng, losses = check_random_state(self.random_state), problem.losses
        if self.loss_model is not None:
            whole = problem.with_all_columns()
            folds = cross_fitting_folds(whole, None, rng)
            baseline, effects = cross_fit_regressor(self.loss_model, whole, folds, rng)
            return LossTable(losses.standardise(baseline), effects / losses.scale)
        if problem.whole.is_sparse and not problem.geometry.density.all():
            # partial_fit keeps the empty columns, which the ridge need not.
            problem = Problem(
                problem.rows, problem.space, fit_intercept=self.fit_intercept
            )
        folds = cross_fitting_folds(problem.whole, None, rng)
        return cross_fit_ridge(problem, folds, copy_logger(problem, FullBatch()))

    def _preference(self, problem: Problem) -> Array:
        """Return linear scores that are high where the modelled loss is low."""
        table, whole = self._table(problem), problem.whole
        if self.loss_model is None:
            return -problem.shared["loss_model"].coef[:, 1:]
        best = replace(whole, codes=whole.space.mode(-table.effects))
        return imitate(problem, LocalRows(best), FullBatch())


def _normalised(problem: Problem, coef: Array) -> Array:
    """Scale scores to variance 1 for each choice, under uniformly drawn actions."""
    whole = problem.geometry.clip(problem.whole)
    space, scores = whole.space, whole.scores(coef.astype(problem.dtype))
    uniform = np.broadcast_to(space.uniform(), scores.shape)
    variances = space.row_sums(scores * space.expectation_gradient(uniform, scores))
    variance = whole.mass @ variances / (problem.mass * space.n_choices)
    return coef / np.sqrt(variance) if variance > 1e-20 else 0 * coef
