"""The learner that needs no settings."""

from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from skcrm._base.jobs import Jobs
from skcrm._base.seeds import MAX_SEED
from skcrm._base.threads import block_threads
from skcrm._base.typing import Seed
from skcrm._data.candidates import features_of
from skcrm._estimators.common.docstrings import with_shared_docs
from skcrm._estimators.common.inputs import check_rows, unpack_log
from skcrm._estimators.common.log_mixin import LOG_METADATA, LogMixin
from skcrm._estimators.common.policy_mixin import PolicyMixin
from skcrm._estimators.common.splits import make_splits
from skcrm._estimators.linear_models.base_poem import BasePOEM, algorithm_of
from skcrm._estimators.linear_models.linear_mixin import LinearMixin, store_fit
from skcrm._estimators.linear_models.poem import NormPOEMClassifier
from skcrm._estimators.linear_models.search_grid import learners_to_try
from skcrm._learners.linear.choice import Choice, choose
from skcrm._learners.linear.overlap import (
    describe_log_fault,
    describe_poor_overlap,
    describe_rare_action,
    measure_overlap,
)
from skcrm._learners.linear.penalised import Fit
from skcrm._learners.linear.search import (
    Fold,
    is_long_log,
    lay_groundwork,
    run_fold,
    stages,
)
from skcrm._optim.losses import LossSummary
from skcrm._optim.problem import Problem

_SHOWN = {
    "init",
    "tilt",
    "start_power",
    "start_penalty",
    "alpha",
    "max_iter",
    "sharpness",
}
_REMEDY = "Judge the policy on other rows, with compare, before you serve it."


@with_shared_docs()
class CRMClassifierCV(
    LogMixin, LinearMixin, PolicyMixin, ClassifierMixin, BaseEstimator
):
    """Learn a policy from a log, choosing the learner and its settings on that log.

    It tries DR-POEM, Norm-POEM, imitations of the logged actions that did well, and a
    fitted copy of the logger tilted by a model of the loss, each along a path of
    settings. It picks one, and its `sharpness`, by a cross-validated doubly robust
    risk, and refits it to all rows. Unless one of them shows that it is better, it
    keeps the copy of the logger, or gives the best single action to all.

    Parameters
    ----------
    cv : int, cross-validation splitter or iterable of splits, default=4
        A number of folds keeps identical contexts together, or the rows of a group if
        `fit` gets `groups`. Only a context that fills over 1% of the log, and over 20
        rows, is spread over the folds. None means 5, as in scikit-learn. Of a long
        log, only as many of these folds are run as the choice needs.
    n_jobs : int, default=None
        How many folds run at once, through joblib, on threads unless configured
        otherwise. The result does not depend on it.
    random_state : int, RandomState instance or None, default=None
        Seeds the folds.
    verbose : int, default=0
        If positive, show progress on standard error.

    Attributes
    ----------
    best_estimator_ : DRPOEMClassifier or NormPOEMClassifier
        The winner, fitted to all rows.
    best_index_ : int
        Its row in `cv_results_`.
    best_params_ : dict
        That row's `params`.
    best_score_ : float
        Minus that row's `risk`.
    cv_results_ : dict of lists and arrays
        Loads into a DataFrame, with a row for each `learner` and `params` tried. In
        the units of the loss, `risk` is `modelled_risk` plus the `correction` from the
        held-out residuals. `std_error` is that of its difference from the first row,
        which follows the loss model. A row is `eligible` if it is the better of
        "logger" and "single action", or beats that by a standard error without serving
        a barely logged action. Of those, the lowest `criterion`, `risk` plus half
        `std_error`, has `rank` 1. `mean_weight` and `effective_sample_size` describe
        the weights behind the correction. The winner's risk is optimistic, so judge it
        on other rows with :func:`skcrm.evaluation.compare`.
    {policy}

    Examples
    --------
    >>> from skcrm import CRMClassifierCV
    >>> X = [[0], [0], [1], [1]] * 25
    >>> actions, losses = ["mail", "sms"] * 50, [0, 1, 1, 0] * 25
    >>> model = CRMClassifierCV(random_state=0).fit(X, actions, losses, [0.5] * 100)
    >>> model.predict([[0], [1]])
    array(['mail', 'sms'], dtype='<U4')
    """

    # Pickles name the public path, so that they outlive a move of this file.
    __module__ = "skcrm"
    __metadata_request__fit: ClassVar = LOG_METADATA | {"groups": True}

    def __init__(
        self,
        *,
        cv: Any = 4,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.cv = cv
        self.n_jobs = n_jobs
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
        groups: Any = None,
    ) -> Self:
        """Choose a learner and fit it to the log.

        Without losses and propensities, it warns and takes `y` for true labels.

        Parameters
        ----------
        {log}
        {groups}

        Returns
        -------
        self
            The fitted learner.
        """
        jobs = Jobs(self.n_jobs, self.verbose)
        X, y = unpack_log(X, y, losses, propensities, actions)
        rows, space = check_rows(self, X, y, sample_weight)
        self._note_feedback(y)
        with block_threads():
            problem = Problem(rows, space, scaled=self._saw_feedback)
        if self._saw_feedback:
            fit = self._select(problem, y, sample_weight, groups, jobs)
            self._warn(_describe_trouble(problem, fit))
        else:
            for name in ("cv_results_", "best_index_", "best_params_", "best_score_"):
                self.__dict__.pop(name, None)
            self.best_estimator_ = NormPOEMClassifier(tol=1e-8)
            with block_threads():
                fit = algorithm_of(self.best_estimator_).fit_labels(problem)
        validate_data(self.best_estimator_, features_of(X), skip_check_array=True)
        self.best_estimator_._saw_feedback = self._saw_feedback
        store_fit(self.best_estimator_, problem, fit)
        # Shared, as the coefficients of hashed features may fill much of the memory.
        for name in ("coef_", "intercept_", "classes_", "action_space_"):
            setattr(self, name, getattr(self.best_estimator_, name))
        return self

    def _select(
        self, problem: Problem, y: Any, sample_weight: Any, groups: Any, jobs: Jobs
    ) -> Fit:
        """Choose `best_estimator_`, and return its fit to all rows."""
        rng = check_random_state(self.random_state)
        seed = rng.randint(MAX_SEED)
        splits, groups = make_splits(
            self.cv, problem.whole, y, sample_weight, groups, rng
        )
        with block_threads():
            work = lay_groundwork(problem, groups, seed)
        is_long = is_long_log(problem)
        learners = learners_to_try(problem, is_long, seed)
        algorithms = [algorithm_of(each) for _, each in learners]
        paths = np.array([path for path, _ in learners])
        run = partial(run_fold, work, algorithms, groups=groups, seed=seed)
        may_skip = is_long and isinstance(self.cv, Integral | None)
        folds: list[Fold] = []
        for stage in stages(splits) if may_skip else [splits]:
            folds += jobs.map(run, stage, "Cross-validating")
            choice = choose(problem, paths, algorithms, folds)
            if choice.is_settled:
                break
        learners = [learners[position] for position in choice.positions]
        self.cv_results_ = _tabulate(learners, choice, problem.losses)
        self.best_index_ = best = int(self.cv_results_["rank"].argmin())
        self.best_params_ = self.cv_results_["params"][best]
        self.best_score_ = -float(self.cv_results_["risk"][best])
        self.best_estimator_ = learners[best][1]
        with block_threads():
            # What held in the folds may still collapse on all rows.
            fit = algorithm_of(self.best_estimator_).fit(work, may_refit=True)
        if self.best_estimator_.alpha != "auto":
            self.best_estimator_.alpha = fit.attributes["alpha_"]
        return fit


def _describe_trouble(problem: Problem, fit: Fit) -> str | None:
    # With many labels the choice is made by each label's own weight, and sound
    # winners have no overlap in the product of those.
    if problem.space.n_choices > 1:
        return describe_log_fault(problem) or describe_rare_action(problem, fit.coef)
    overlap = measure_overlap(problem, fit.coef)
    return describe_poor_overlap(problem, fit.coef, overlap, _REMEDY)


def _tabulate(
    learners: list[tuple[str, BasePOEM]], choice: Choice, losses: LossSummary
) -> dict[str, Any]:
    _, standings, criterion, is_eligible, _ = choice
    risk, modelled, std_error, mean_weight, effective_rows = np.transpose(standings)
    return {
        "learner": [path for path, _ in learners],
        "params": [
            {k: v for k, v in learner.get_params().items() if k in _SHOWN}
            for _, learner in learners
        ],
        "modelled_risk": losses.restore(modelled),
        "correction": losses.scale * (risk - modelled),
        "risk": losses.restore(risk),
        "std_error": losses.scale * std_error,
        "criterion": losses.restore(criterion),
        "eligible": is_eligible,
        "rank": rankdata(criterion + ~is_eligible * (np.ptp(criterion) + 1), "min"),
        "mean_weight": mean_weight,
        "effective_sample_size": effective_rows,
    }
