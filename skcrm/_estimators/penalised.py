"""What the linear learners share: penalties, solvers, and the fit to true labels."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from skcrm._base.parameters import check_number, check_option
from skcrm._base.typing import Array, Seed
from skcrm._data import Feedback, chunks
from skcrm._data.checks import check_actions
from skcrm._estimators.inputs import check_rows
from skcrm._estimators.linear import LinearPolicy
from skcrm._learners.linear.stream import Stream
from skcrm._optim.minimisers import FullBatch, Method, Stochastic
from skcrm._optim.penalties import Penalty
from skcrm._optim.penalties.cauchy import Cauchy
from skcrm._optim.penalties.l1 import L1
from skcrm._optim.penalties.l2 import L2
from skcrm._optim.problem import Problem
from skcrm._optim.rows import Rows
from skcrm._optim.terms import Term
from skcrm._optim.terms.likelihood import Likelihood
from skcrm._spaces import ActionSpace


class PenalisedPolicy(LinearPolicy):
    """A linear policy that is fitted by minimising a term plus a penalty."""

    penalty: str | None
    alpha: float | str
    cauchy_scale: float
    fit_intercept: bool
    solver: str
    max_iter: int
    tol: float
    batch_size: int
    learning_rate: float
    warm_start: bool
    random_state: Seed
    verbose: int

    def _check_parameters(self) -> None:
        check_option("penalty", self.penalty, ["l2", "l1", "cauchy", None])
        check_number("alpha", self.alpha, 0, options=["auto"])
        check_number("cauchy_scale", self.cauchy_scale, 0, brackets="()")
        check_option("fit_intercept", self.fit_intercept, [True, False])
        check_option("solver", self.solver, ["lbfgs", "adagrad"])
        check_number("max_iter", self.max_iter, 0, integer=True)
        check_number("tol", self.tol, 0)
        check_number("batch_size", self.batch_size, 1, integer=True)
        check_number("learning_rate", self.learning_rate, 0, brackets="()")
        check_option("warm_start", self.warm_start, [True, False])
        check_number("verbose", self.verbose, 0, integer=True, options=[True, False])

    def _method(self) -> Method:
        if self.solver == "lbfgs":
            return FullBatch(self.max_iter, self.tol, self.verbose)
        return self._stochastic(check_random_state(self.random_state))

    def _stochastic(self, rng: np.random.RandomState) -> Stochastic:
        return Stochastic(
            self.max_iter,
            self.tol,
            self.verbose,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            rng=rng,
        )

    def _penalty(
        self, auto: float, units: Array, centre: Array | None = None
    ) -> Penalty:
        """Return the penalty, where `auto` is what ``alpha="auto"`` stands for."""
        alpha = auto if self.alpha == "auto" else float(self.alpha)
        if self.penalty is None or alpha == 0:
            return L2(0.0, units)
        if self.penalty == "l1":
            return L1(alpha, units)
        if self.penalty == "cauchy":
            return Cauchy(alpha, units, self.cauchy_scale)
        return L2(alpha, units, None if centre is None else centre[:-1])

    def _minimise(
        self,
        problem: Problem,
        term: Term,
        rows: Rows,
        penalty: Penalty,
        start: Array,
        *,
        cold: bool = False,
    ) -> Array:
        """Fit from `start`, or on a warm start from the last fit; keep the result."""
        if self._starts_warm() and not cold:
            self._check_continues(problem, "warm_start=True")
            start = problem.restrict(self._stored_coef())
            start[-1] *= problem.fit_intercept
        coef, self.n_iter_, converged = problem.minimise(
            term, rows, penalty, start, self._method()
        )
        # With max_iter=0, the start itself was asked for.
        if not converged and self.max_iter > 0:
            warnings.warn(
                f"{type(self).__name__} did not converge in max_iter={self.max_iter} "
                "iterations. Raise max_iter, tol or alpha.",
                ConvergenceWarning,
                stacklevel=4,
            )
        self.__dict__.pop("_stream", None)
        self._seen = Stream.remember(problem)
        self._store(problem.space, problem.expand(coef), problem.dtype)
        return coef

    def _starts_warm(self) -> bool:
        return self.warm_start and self.__sklearn_is_fitted__()

    def _check_rows(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Rows, ActionSpace]:
        return check_rows(self, X, y, sample_weight, reset=not self._starts_warm())

    def _check_continues(self, problem: Problem, how: str) -> None:
        if not self._is_fitted_to(problem.space, problem.n_features):
            raise ValueError(
                f"{how} continues from the last fit, which had other features or "
                "actions. Pass the same ones, or start from a clone."
            )

    def _fit_labels(self, rows: Rows, space: ActionSpace) -> None:
        problem = Problem(rows, space, fit_intercept=self.fit_intercept, scaled=False)
        penalty = self._penalty(1 / problem.mass, problem.units)
        term = Likelihood(problem.mass)
        self._minimise(problem, term, problem.rows, penalty, problem.zeros())

    def _check_chunk(
        self, X: Any, y: Any, sample_weight: Any, classes: Any, *, scaled: bool
    ) -> Problem:
        """Check the arguments of `partial_fit`."""
        self._check_parameters()
        for part in (X, y.losses if isinstance(y, Feedback) else y):
            chunks.refuse_lazy(part, "The input of partial_fit")
        is_fitted = self.__sklearn_is_fitted__()
        if classes is not None:
            classes = np.unique(check_actions(classes, name="classes"))
        elif is_fitted:
            classes = self.classes_
        rows, space = check_rows(
            self, X, y, sample_weight, classes=classes, reset=not is_fitted
        )
        problem = Problem(
            rows,
            space,
            fit_intercept=self.fit_intercept,
            scaled=scaled,
            keep_empty=True,
        )
        if is_fitted:
            self._check_continues(problem, "partial_fit")
        return problem

    def _advance_stream(self, problem: Problem) -> Stream:
        if not hasattr(self, "_stream"):
            self._stream = Stream.begin(problem, self.random_state)
            if self.__sklearn_is_fitted__():
                coef = self._stored_coef()
                Stream.resume(self._stream, self._seen, coef, self.batch_size)
        return Stream(self._stream, problem, self._stochastic)

    def _partial_fit_labels(self, problem: Problem) -> None:
        stream = self._advance_stream(problem)
        stream.follow_labels(self._penalty(1 / stream.n_rows, problem.units))
        self._store_stream(problem, stream)

    def _store_stream(self, problem: Problem, stream: Stream) -> None:
        self.n_iter_ = 1
        self._store(problem.space, stream.coef, problem.dtype)
