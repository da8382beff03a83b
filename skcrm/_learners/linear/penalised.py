"""The settings that all linear learners share, and the fit to true labels."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import check_random_state

from skcrm._base.parameters import check_number, check_option
from skcrm._base.typing import Array, Seed
from skcrm._optim.minimisers import FullBatch, Method, Stochastic
from skcrm._optim.penalties import Penalty
from skcrm._optim.penalties.cauchy import Cauchy
from skcrm._optim.penalties.l1 import L1
from skcrm._optim.penalties.l2 import L2
from skcrm._optim.problem import Problem
from skcrm._optim.terms.likelihood import Likelihood


class Fit(NamedTuple):
    """A fitted linear policy, in the columns of its `Problem`."""

    coef: Array
    n_iter: int
    converged: bool
    #: What else the estimator reports, by the names of its attributes.
    attributes: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class Penalised:
    """A penalty and a solver, checked. The fields are the estimators' parameters."""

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

    @classmethod
    def of(cls, estimator: Any, **others: Any) -> Self:
        """Read from an estimator all fields but the `others`."""
        names = {field.name for field in fields(cls)} - set(others)
        return cls(**{name: getattr(estimator, name) for name in names}, **others)

    def __post_init__(self) -> None:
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

    def method(self) -> Method:
        """Return the minimiser that `solver` names."""
        if self.solver == "lbfgs":
            return FullBatch(self.max_iter, self.tol, self.verbose)
        return self.stochastic(check_random_state(self.random_state))

    def stochastic(self, rng: np.random.RandomState) -> Stochastic:
        """Return AdaGrad, which streams use whatever `solver` is."""
        return Stochastic(
            self.max_iter,
            self.tol,
            self.verbose,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            rng=rng,
        )

    def make_penalty(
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

    def fit_labels(self, problem: Problem, first: Array | None = None) -> Fit:
        """Make the problem's actions likeliest. The solver begins at `first`, or 0."""
        penalty = self.make_penalty(1 / problem.mass, problem.units)
        first = problem.zeros() if first is None else first
        term = Likelihood(problem.mass)
        return Fit(
            *problem.minimise(term, problem.rows, penalty, first, self.method()), {}
        )
