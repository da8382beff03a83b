"""The learner that needs no settings."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state
from sklearn.utils.parallel import Parallel, delayed

from skcrm._base.parameters import check_number
from skcrm._base.progress import progress
from skcrm._base.typing import Array, Seed
from skcrm._data.checks import check_same_length
from skcrm._estimators.contest import Entrant, entrants, inner_folds, run_fold
from skcrm._estimators.docstrings import with_shared_docs
from skcrm._estimators.from_log import LOG_METADATA, LogLearner
from skcrm._estimators.inputs import check_rows, unpack_log
from skcrm._estimators.poem import NormPOEMClassifier
from skcrm._learners.linear.overlap import (
    Overlap,
    describe_log_fault,
    describe_poor_overlap,
)
from skcrm._nuisance.imitation import copy_logger
from skcrm._nuisance.ridge import cross_fit_ridge
from skcrm._optim.folds import context_folds, contexts_of
from skcrm._optim.losses import LossSummary
from skcrm._optim.minimisers import FullBatch
from skcrm._optim.problem import Problem
from skcrm._optim.threads import block_threads
from skcrm.evaluation._selection import Verdict, judge

# How many standard errors an entrant must gain on the loss model's favourite.
_CAUTION = 0.5
_FEWEST_ROWS = 8
_REMEDY = "Judge the policy on other rows, with compare, before you serve it."


@with_shared_docs()
class CRMClassifierCV(LogLearner):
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
        if self._saw_feedback:
            # check_rows has left out the rows that do not count.
            weights = 1 if sample_weight is None else sample_weight
            counts = np.broadcast_to(np.ravel(weights), len(y)) != 0
            with block_threads():
                problem = Problem(rows, space)
            overlap = self._select(problem, y, counts, groups)
            # With many labels the choice rests on each label's own weight, and sound
            # winners have no overlap in the product of those.
            self._warn(
                describe_poor_overlap(problem, overlap, _REMEDY)
                if space.n_choices == 1
                else describe_log_fault(problem)
            )
        else:
            for name in ("cv_results_", "best_index_", "best_params_", "best_score_"):
                self.__dict__.pop(name, None)
            self.best_estimator_ = NormPOEMClassifier(tol=1e-8)
            with block_threads():
                self.best_estimator_._fit_labels(rows, space)
        self._adopt(self.best_estimator_)
        return self

    def _select(self, problem: Problem, y: Any, counts: Array, groups: Any) -> Overlap:
        if len(problem.whole) < _FEWEST_ROWS:
            raise ValueError(
                f"Cross-validation needs at least {_FEWEST_ROWS} rows; got "
                f"n_samples={len(problem.whole)}. Log more, or use NormPOEMClassifier."
            )
        if groups is not None:
            groups = np.ravel(groups)
            check_same_length(X=len(counts), groups=len(groups))
        rng = check_random_state(self.random_state)
        seed = rng.randint(2**31)
        splits = self._splits(problem, y, counts, groups, rng)
        groups = None if groups is None else groups[counts]
        with block_threads():
            folds = inner_folds(problem, groups, seed)
            logger = copy_logger(problem, FullBatch())
            problem.shared["loss_model"] = cross_fit_ridge(problem, folds, logger)
        field = entrants(problem, seed)
        parallel = Parallel(self.n_jobs, prefer="threads", return_as="generator")
        results = progress(
            parallel(
                delayed(run_fold)(problem, field, s, groups, seed) for s in splits
            ),
            total=len(splits),
            description="Cross-validating",
            show=bool(self.verbose),
        )
        verdicts = judge(zip(*results, strict=True))
        self.cv_results_ = _tabulate(field, verdicts, problem.losses)
        self.best_index_ = int(self.cv_results_["rank"].argmin())
        self.best_params_ = self.cv_results_["params"][self.best_index_]
        self.best_score_ = -float(self.cv_results_["risk"][self.best_index_])
        self.best_estimator_ = clone(field[self.best_index_].learner)
        with block_threads():
            # What held in the folds may still collapse on all rows.
            overlap = self.best_estimator_._fit_problem(problem, may_raise_alpha=True)
        if self.best_estimator_.alpha != "auto":
            self.best_estimator_.alpha = self.best_estimator_.alpha_
        return overlap

    def _splits(
        self,
        problem: Problem,
        y: Any,
        counts: Array,
        groups: Array | None,
        rng: np.random.RandomState,
    ) -> list[tuple[Array, Array]]:
        """Return the splits, as positions among the rows that count."""
        if self.cv is None or isinstance(self.cv, Integral):
            check_number("cv", self.cv, 2, integer=True, options=[None])
            folds = context_folds(
                contexts_of(problem.whole),
                int(self.cv or 5),
                groups=None if groups is None else groups[counts],
                random_state=rng,
            )
            masks = (folds == fold for fold in np.unique(folds))
            return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]
        positions = np.where(counts, np.cumsum(counts) - 1, -1)
        splits = []
        for train, test in check_cv(self.cv).split(positions, y.actions, groups):
            train, test = positions[train], positions[test]
            splits.append((train[train >= 0], test[test >= 0]))
        if not splits or min(len(rows) for split in splits for rows in split) == 0:
            raise ValueError(
                "cv gave no split, or one without training or test rows. Pass a number "
                "of folds, or splits that can be read more than once."
            )
        return splits

    def _adopt(self, winner: Any) -> None:
        """Give the winner what the door recorded here, and predict as it does."""
        for name in ("n_features_in_", "feature_names_in_", "_saw_feedback"):
            if hasattr(self, name):
                setattr(winner, name, getattr(self, name))
        self.coef_, self.intercept_ = winner.coef_, winner.intercept_
        self.classes_, self.action_space_ = winner.classes_, winner.action_space_


def _tabulate(
    field: list[Entrant], verdicts: list[Verdict], losses: LossSummary
) -> dict[str, Any]:
    risk, modelled, std_error, mean_weight, effective_rows = np.transpose(verdicts)
    criterion = risk + _CAUTION * std_error
    shown = ("init", "tilt", "alpha", "max_iter")
    return {
        "learner": [entrant.path for entrant in field],
        "params": [
            {k: v for k, v in entrant.learner.get_params().items() if k in shown}
            for entrant in field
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
