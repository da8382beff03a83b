"""The fit that POEM, Norm-POEM and DR-POEM share."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from skcrm._base.parameters import check_number, check_option
from skcrm._base.typing import Array, Seed
from skcrm._data import Feedback
from skcrm._estimators.docstrings import with_shared_docs
from skcrm._estimators.from_log import LOG_METADATA, LogLearner
from skcrm._estimators.inputs import unpack_log
from skcrm._estimators.penalised import PenalisedPolicy
from skcrm._learners.linear.overlap import (
    ENOUGH_ROWS,
    Overlap,
    describe_mean_weight,
    describe_poor_overlap,
    has_left_the_log,
    measure_overlap,
)
from skcrm._nuisance.imitation import by_gain, copy_logger, imitate_gains
from skcrm._optim.block import Block
from skcrm._optim.losses import LossSummary
from skcrm._optim.penalties import Penalty
from skcrm._optim.penalties.l2 import L2
from skcrm._optim.problem import Problem
from skcrm._optim.rows import Rows
from skcrm._optim.terms.counterfactual import Counterfactual
from skcrm._optim.threads import block_threads
from skcrm._spaces import ActionSpace

# What alpha="auto" stands for, in units of (choices + 1) / rows.
_TOWARD_START = 2.0
_TOWARD_ZERO = 1.0
# After a collapse, it is raised by this factor, at most this often.
_REFIT_FACTOR = 4
_MOST_REFITS = 3
_REMEDY = (
    "Lower lam or M, raise alpha, prefer NormPOEMClassifier to POEMClassifier, or use "
    "CRMClassifierCV."
)


class CounterfactualLearner(LogLearner, PenalisedPolicy):
    """Minimises an estimated risk plus `lam` standard errors plus a penalty."""

    __metadata_request__partial_fit: ClassVar = LOG_METADATA
    _self_normalised = True

    def __init__(
        self,
        *,
        M: float | str = "auto",
        lam: float = 1.0,
        penalty: str | None = "l2",
        alpha: float | str = "auto",
        init: Any = "auto",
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
        self.M = M
        self.lam = lam
        self.penalty = penalty
        self.alpha = alpha
        self.init = init
        self.cauchy_scale = cauchy_scale
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose

    @with_shared_docs()
    def fit(
        self,
        X: Any,
        y: Any = None,
        losses: Any = None,
        propensities: Any = None,
        *,
        actions: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Learn a policy from a log.

        Without losses and propensities, it warns and takes `y` for true labels.

        Parameters
        ----------
        {log}

        Returns
        -------
        self
            The fitted learner.
        """
        self._check_parameters()
        X, y = unpack_log(X, y, losses, propensities, actions)
        with block_threads():
            rows, space = self._check_rows(X, y, sample_weight)
            self._note_feedback(y)
            if self._saw_feedback:
                problem = Problem(rows, space, fit_intercept=self.fit_intercept)
                overlap = self._fit_problem(problem)
                self._warn(describe_poor_overlap(problem, overlap, _REMEDY))
            else:
                self._fit_labels(rows, space)
                for name in ("M_", "mean_weight_", "effective_sample_size_"):
                    self.__dict__.pop(name, None)
        return self

    @with_shared_docs()
    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        losses: Any = None,
        propensities: Any = None,
        *,
        actions: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Take one AdaGrad pass over more rows of a log, whatever `solver` is.

        The start is learned along the way, as for Norm-POEM; after `fit`, it is the
        fitted policy. `mean_weight_` and `effective_sample_size_` describe these rows.

        Parameters
        ----------
        {log}
        classes : array-like, default=None
            Every action that will ever come, if the first call's rows lack some.

        Returns
        -------
        self
            The updated learner.
        """
        X, y = unpack_log(X, y, losses, propensities, actions)
        with block_threads():
            is_log = isinstance(y, Feedback)
            problem = self._check_chunk(X, y, sample_weight, classes, scaled=is_log)
            if is_log:
                self._prepare(problem)
            self._note_feedback(y)
            if not is_log:
                self._partial_fit_labels(problem)
                return self
            stream = self._advance_stream(problem)
            # Right after its pass, even a sound policy favours the chunk's actions.
            unseen = measure_overlap(problem, stream.coef)
            summary = stream.merge_losses()
            if self.init != "zeros":
                stream.follow_start(self._rows_to_imitate(problem, summary))
            stream.follow_risk(
                self._risk(stream.n_rows, stream.mass),
                self._risk_rows(problem, summary),
                partial(self._risk_penalty, problem, stream.n_rows, stream.units),
            )
            self._store_stream(problem, stream)
            self._store_overlap(problem, stream.coef)
            # Too little weight is usual while the policy is still far from the logger.
            if unseen.mean_weight > 1 and unseen.effective_sample_size >= ENOUGH_ROWS:
                self._warn(describe_mean_weight(unseen.mean_weight, _REMEDY))
        return self

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("M", self.M, 0, brackets="(]", options=["auto"])
        check_number("lam", self.lam, 0)
        check_option("init", self.init, ["auto", "zeros", "logger"])

    def _fit_problem(
        self, problem: Problem, *, may_raise_alpha: bool = False
    ) -> Overlap:
        start = self._start(problem)
        risk = self._risk(problem.n_rows, problem.mass)
        penalty = self._risk_penalty(problem, problem.n_rows, problem.units, start)
        rows = self._risk_rows(problem, problem.losses)
        coef = self._minimise(problem, risk, rows, penalty, start)
        overlap = self._store_overlap(problem, coef)
        # A self-normalised risk is lowest on a few lucky rows. Only the penalty keeps
        # the solver from them, and no fixed one is enough for every log.
        if (may_raise_alpha or self.alpha == "auto") and self.penalty == "l2":
            for _ in range(_MOST_REFITS):
                if not has_left_the_log(problem, overlap, start):
                    break
                self.alpha_ *= _REFIT_FACTOR
                penalty = L2(self.alpha_, problem.units, start[:-1])
                coef = self._minimise(problem, risk, rows, penalty, start, cold=True)
                overlap = self._store_overlap(problem, coef)
        self._seen["totals"]["losses"] = asdict(problem.losses)
        return overlap

    def _prepare(self, problem: Problem) -> None:
        """Do the work on a chunk that may refuse it, before the stream takes it in."""

    def _start(self, problem: Problem) -> Array:
        if self.init == "zeros":
            return problem.zeros()
        imitation = copy_logger if self.init == "logger" else imitate_gains
        return imitation(problem, self._method().for_start())

    def _rows_to_imitate(self, problem: Problem, losses: LossSummary) -> Rows:
        return problem.rows if self.init == "logger" else by_gain(problem.rows, losses)

    def _risk(self, n_rows: float, mass: float) -> Counterfactual:
        self.M_ = float(np.sqrt(n_rows) if self.M == "auto" else self.M)
        return Counterfactual(self._self_normalised, self.M_, self.lam, n_rows, mass)

    def _risk_rows(self, problem: Problem, losses: LossSummary) -> Rows:
        """Return the rows with the losses that the risk is taken of."""
        return problem.rows.transform(partial(_standardise, losses))

    def _risk_penalty(
        self, problem: Problem, n_rows: float, units: Array, start: Array
    ) -> Penalty:
        auto = default_alpha(self.penalty, problem.space, n_rows)
        penalty = self._penalty(auto, units, start)
        self.alpha_ = float(penalty.alpha)
        return penalty

    def _store_overlap(self, problem: Problem, coef: Array) -> Overlap:
        overlap = measure_overlap(problem, coef)
        self.mean_weight_, self.effective_sample_size_ = overlap
        return overlap


def default_alpha(penalty: str | None, space: ActionSpace, n_rows: float) -> float:
    """Return what ``alpha="auto"`` stands for."""
    strength = _TOWARD_START if penalty == "l2" else _TOWARD_ZERO
    return strength * (space.n_choices + 1) / n_rows


def _standardise(losses: LossSummary, block: Block) -> Block:
    return replace(block, losses=losses.standardise(block.losses))
