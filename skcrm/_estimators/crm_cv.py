"""The learner that needs no settings."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import check_random_state
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import validate_data

from skcrm._base.parameters import check_number
from skcrm._base.progress import progress
from skcrm._base.seeds import MAX_SEED
from skcrm._base.threads import block_threads
from skcrm._base.typing import Seed
from skcrm._data.candidates import features_of
from skcrm._estimators.base_poem import BasePOEM, algorithm_of
from skcrm._estimators.docstrings import with_shared_docs
from skcrm._estimators.dr_poem import DRPOEMClassifier
from skcrm._estimators.inputs import check_rows, unpack_log
from skcrm._estimators.linear import LinearMixin, store_fit, store_policy
from skcrm._estimators.log_mixin import LOG_METADATA, LogMixin
from skcrm._estimators.poem import NormPOEMClassifier
from skcrm._estimators.policy_mixin import PolicyMixin
from skcrm._estimators.splits import make_splits
from skcrm._learners.linear.overlap import (
    describe_log_fault,
    describe_poor_overlap,
    measure_overlap,
)
from skcrm._learners.linear.penalised import Fit
from skcrm._learners.linear.poem import default_alpha
from skcrm._learners.linear.search import Candidate, lay_groundwork, run_fold
from skcrm._optim.losses import LossSummary
from skcrm._optim.problem import Problem
from skcrm.evaluation._selection import Standing, judge_policies

_TILTS = (32.0, 8.0, 4.0, 2.0, 1.0, 0.5, 0.0)
# How many standard errors a candidate must gain on the loss model's favourite.
_CAUTION = 0.5
_REMEDY = "Judge the policy on other rows, with compare, before you serve it."


@with_shared_docs()
class CRMClassifierCV(
    LogMixin, LinearMixin, PolicyMixin, ClassifierMixin, BaseEstimator
):
    """Learn a policy from a log, choosing the learner and its settings on that log.

    It tries DR-POEM, Norm-POEM, and a fitted copy of the logger tilted by a model of
    the loss, each along a path of settings. It picks by a cross-validated doubly robust
    risk, and refits the winner to all rows. The choice is made for `predict`, the most
    likely action.

    Parameters
    ----------
    cv : int, cross-validation splitter or iterable of splits, default=4
        A number of folds keeps identical contexts together, or the rows of a group if
        `fit` gets `groups`. Only a context that fills over 1% of the log, and over 20
        rows, is spread over the folds. None means 5, as in scikit-learn.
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
        which follows the loss model. The lowest `criterion`, `risk` plus half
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
        groups : array-like of shape (n_rows,), default=None
            Rows of one group, such as one user's, stay in one fold.

        Returns
        -------
        self
            The fitted learner.
        """
        check_number("verbose", self.verbose, 0, integer=True, options=[True, False])
        check_number("n_jobs", self.n_jobs, integer=True, options=[None])
        X, y = unpack_log(X, y, losses, propensities, actions)
        rows, space = check_rows(self, X, y, sample_weight)
        self._note_feedback(y)
        with block_threads():
            problem = Problem(rows, space, scaled=self._saw_feedback)
        if self._saw_feedback:
            fit = self._select(problem, y, sample_weight, groups)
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
        store_policy(self, problem, fit.coef)
        return self

    def _select(self, problem: Problem, y: Any, sample_weight: Any, groups: Any) -> Fit:
        """Choose `best_estimator_`, and return its fit to all rows."""
        rng = check_random_state(self.random_state)
        seed = rng.randint(MAX_SEED)
        splits, groups = make_splits(
            self.cv, problem.whole, y, sample_weight, groups, rng
        )
        with block_threads():
            work = lay_groundwork(problem, groups, seed)
        learners = _learners_to_try(problem, seed)
        candidates = [Candidate(path, algorithm_of(each)) for path, each in learners]
        parallel = Parallel(self.n_jobs, prefer="threads", return_as="generator")
        results = progress(
            parallel(
                delayed(run_fold)(work, candidates, s, groups, seed) for s in splits
            ),
            total=len(splits),
            description="Cross-validating",
            show=bool(self.verbose),
        )
        standings = judge_policies(zip(*results, strict=True))
        self.cv_results_ = _tabulate(learners, standings, problem.losses)
        self.best_index_ = best = int(self.cv_results_["rank"].argmin())
        self.best_params_ = self.cv_results_["params"][best]
        self.best_score_ = -float(self.cv_results_["risk"][best])
        with block_threads():
            # What held in the folds may still collapse on all rows.
            fit = candidates[best].algorithm.fit(work, may_refit=True)
        self.best_estimator_ = learners[best][1]
        if self.best_estimator_.alpha != "auto":
            self.best_estimator_.alpha = fit.attributes["alpha_"]
        return fit


def _learners_to_try(problem: Problem, seed: int) -> list[tuple[str, BasePOEM]]:
    """Return each with the name of its path. The first follows the loss model."""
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
        ("tilted logger", clone(tilted).set_params(tilt=tilt, max_iter=0))
        for tilt in _TILTS
    ] + [
        (path, clone(learner).set_params(alpha=factor * alpha))
        for path, learner, factors in paths
        for factor in factors
    ]


def _describe_trouble(problem: Problem, fit: Fit) -> str | None:
    # With many labels the choice is made by each label's own weight, and sound
    # winners have no overlap in the product of those.
    if problem.space.n_choices > 1:
        return describe_log_fault(problem)
    return describe_poor_overlap(problem, measure_overlap(problem, fit.coef), _REMEDY)


def _tabulate(
    learners: list[tuple[str, BasePOEM]], standings: list[Standing], losses: LossSummary
) -> dict[str, Any]:
    risk, modelled, std_error, mean_weight, effective_rows = np.transpose(standings)
    criterion = risk + _CAUTION * std_error
    shown = ("init", "tilt", "alpha", "max_iter")
    return {
        "learner": [path for path, _ in learners],
        "params": [
            {k: v for k, v in learner.get_params().items() if k in shown}
            for _, learner in learners
        ],
        "modelled_risk": losses.restore(modelled),
        "correction": losses.scale * (risk - modelled),
        "risk": losses.restore(risk),
        "std_error": losses.scale * std_error,
        "criterion": losses.restore(criterion),
        "rank": rankdata(criterion, method="min"),
        "mean_weight": mean_weight,
        "effective_sample_size": effective_rows,
    }
