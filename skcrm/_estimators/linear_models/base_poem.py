"""The shell that POEM, Norm-POEM and DR-POEM share."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from skcrm._base.threads import block_threads
from skcrm._base.typing import Seed
from skcrm._data.candidates import features_of
from skcrm._data.indexing import take_rows
from skcrm._estimators.common.docstrings import with_shared_docs
from skcrm._estimators.common.inputs import unpack_log
from skcrm._estimators.common.log_mixin import LOG_METADATA, LogMixin
from skcrm._estimators.common.policy_mixin import PolicyMixin
from skcrm._estimators.linear_models import linear_mixin
from skcrm._estimators.linear_models.linear_mixin import LinearMixin
from skcrm._learners.linear.overlap import (
    Overlap,
    describe_mean_weight,
    describe_poor_overlap,
    measure_overlap,
)
from skcrm._learners.linear.poem import NormPoem
from skcrm._risks import SNIPS, Risk
from skcrm._risks.overlap import ENOUGH_ROWS

_REMEDY = (
    "Lower lam or M, raise alpha, prefer NormPOEMClassifier to POEMClassifier, or use "
    "CRMClassifierCV."
)


class BasePOEM(LogMixin, LinearMixin, PolicyMixin, ClassifierMixin, BaseEstimator):
    """Runs `_algorithm_class` on `_risk_class`, with the parameters as its settings."""

    __metadata_request__partial_fit: ClassVar = LOG_METADATA
    _algorithm_class: ClassVar[type[NormPoem]] = NormPoem
    _risk_class: ClassVar[type[Risk]] = SNIPS

    # For models that were saved without these parameters, or do not take them.
    start_power, start_penalty, sharpness = 0.0, 1.0, 1.0

    mean_weight_: float
    effective_sample_size_: float

    def __init__(
        self,
        *,
        M: float | str = "auto",
        lam: float = 1.0,
        penalty: str | None = "l2",
        alpha: float | str = "auto",
        init: Any = "auto",
        start_power: float = 0.0,
        start_penalty: float = 1.0,
        sharpness: float = 1.0,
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
        self.start_power = start_power
        self.start_penalty = start_penalty
        self.sharpness = sharpness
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
        algorithm = algorithm_of(self)
        X, y = unpack_log(X, y, losses, propensities, actions)
        with block_threads():
            problem, first = linear_mixin.check_problem(self, X, y, sample_weight)
            self._note_feedback(y)
            if not self._saw_feedback:
                linear_mixin.store_fit(
                    self, problem, algorithm.fit_labels(problem, first)
                )
                return self
            work = algorithm.prepare(problem, _frame_of(X, sample_weight))
            fit = algorithm.fit(work, first)
            linear_mixin.store_fit(self, problem, fit)
            overlap = Overlap(self.mean_weight_, self.effective_sample_size_)
            self._warn(describe_poor_overlap(problem, fit.coef, overlap, _REMEDY))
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
        algorithm = algorithm_of(self)
        X, y = unpack_log(X, y, losses, propensities, actions)
        with block_threads():
            problem = linear_mixin.check_chunk(self, X, y, sample_weight, classes)
            frame = _frame_of(X, sample_weight)
            work = algorithm.prepare(problem, frame) if problem.has_losses else None
            self._note_feedback(y)
            if work is None:
                linear_mixin.follow_labels(self, problem, algorithm)
                return self
            stream = linear_mixin.advance_stream(self, problem, algorithm)
            # Right after its pass, even a sound policy favours the chunk's actions.
            unseen = measure_overlap(problem, stream.coef)
            linear_mixin.store_step(self, problem, algorithm.follow(work, stream))
            # Too little weight is usual while the policy is still far from the logger.
            if unseen.mean_weight > 1 and unseen.effective_sample_size >= ENOUGH_ROWS:
                self._warn(describe_mean_weight(unseen.mean_weight, _REMEDY))
        return self


def _frame_of(X: Any, sample_weight: Any) -> Any:
    """Return the features of the rows that count, if they came as a frame."""
    if not hasattr(features_of(X), "columns"):
        return None
    if sample_weight is not None and not np.all(sample_weight):
        X = take_rows(X, np.flatnonzero(sample_weight))
    return features_of(X)


def algorithm_of(learner: BasePOEM) -> NormPoem:
    """Check a learner's parameters, and return what it runs."""
    return learner._algorithm_class.of(learner, risk=learner._risk_class)
