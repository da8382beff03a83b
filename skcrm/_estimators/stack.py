"""The non-linear learner."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from skcrm._base.jobs import Jobs
from skcrm._base.seeds import MAX_SEED
from skcrm._base.threads import block_threads, one_openmp_thread
from skcrm._base.typing import Array, Seed
from skcrm._data import Feedback, chunks
from skcrm._data.candidates import features_of, with_features
from skcrm._data.checks import check_actions, check_sample_weight
from skcrm._data.encoding.encoder import check_table
from skcrm._data.folds import Splits
from skcrm._data.indexing import take_rows
from skcrm._estimators.common.class_logs import refuse_many_actions
from skcrm._estimators.common.docstrings import with_shared_docs
from skcrm._estimators.common.inputs import check_rows, fitted_space, unpack_log
from skcrm._estimators.common.log_mixin import LOG_METADATA, LogMixin
from skcrm._estimators.common.members_mixin import MembersMixin
from skcrm._estimators.common.policy_mixin import PolicyMixin
from skcrm._estimators.common.splits import FEWEST_ROWS, make_splits
from skcrm._learners.linear.overlap import describe_log_fault
from skcrm._learners.stack.fitting import Stacking
from skcrm._learners.stack.members import check_members
from skcrm._learners.stack.prediction import modelled_losses, policy_scores
from skcrm._learners.stack.views import Views, fit_views
from skcrm._optim.block import Block
from skcrm._optim.losses import LossSummary
from skcrm._optim.problem import Problem
from skcrm._spaces import ActionSpace
from skcrm.evaluation._selection import Standing

# Rows are scored in batches of this many, which bounds the kernel's memory.
_BATCH_ROWS = 20_000
_FEW_ROWS = 1000


@with_shared_docs()
class StackedPOEMClassifier(
    MembersMixin, LogMixin, PolicyMixin, ClassifierMixin, BaseEstimator
):
    """Learn a non-linear policy from a log, as a weighted stack of several models.

    Each member scores the actions of rows that it has not seen. The policy is a softmax
    over the weighted sum of those scores, and the weights minimise the objective of
    :class:`DRPOEMClassifier`. Members with weight are then refitted to all rows, and
    the others are dropped. `X` may be a data frame with categories, text and gaps.

    Parameters
    ----------
    loss_models : "auto" or list of (str, estimator), default="auto"
        Members that model the loss: regressors, or classifiers if the loss has two
        values. Up to 32 classes get a clone each. Otherwise, one clone sees the
        features beside the action's indicators, or a candidate's features. "auto"
        picks ridge regression, kernels, forests and boosting to suit the log's shape.
    policies : "auto" or list of (str, estimator), default="auto"
        Members that choose actions: skcrm's learners, or any classifier, which is
        fitted to the logged actions weighted by their gain. "auto" picks logistic
        regression, a kernel, a forest and a copy of the logger. Either list may be
        empty, and an estimator may be ``"drop"``.
    cv : int, cross-validation splitter or iterable of splits, default=4
        A number of folds keeps identical contexts together, or the rows of a group if
        `fit` gets `groups`. Pass ``TimeSeriesSplit()`` for rows in order of time.
    n_jobs : int, default=None
        How many members are fitted at once, through joblib, on threads unless
        configured otherwise. The result does not depend on it.
    random_state : int, RandomState instance or None, default=None
        Seeds the folds, and every member that has no seed of its own.
    verbose : int, default=0
        If positive, show progress on standard error.

    Attributes
    ----------
    weights_ : dict
        Each member's weight, by name. It multiplies the member's scores scaled to
        unit spread, and is 0 for a member that was dropped.
    cv_results_ : dict of lists and arrays
        Loads into a DataFrame, with a row for each `learner` alone and a last one for
        the ``"stack"``. In the units of the loss, `risk` is the doubly robust risk on
        held-out rows, and `std_error` that of its difference from the stack's. The
        other columns are `weight`, `rank`, `modelled_risk`, `mean_weight` and
        `effective_sample_size`. The stack's risk is optimistic, so judge it on other
        rows with :func:`skcrm.evaluation.compare`.
    classes_ : ndarray
        The classes, or the numbers of the labels or of the candidates' positions.
    action_space_ : {"binary", "multiclass", "multilabel", "candidates"}
        The kind of action, as told from the input.
    {features}

    See Also
    --------
    CRMClassifierCV : Learns a linear policy, which is smaller and quicker.

    Examples
    --------
    Here mail works where the two features agree, which no linear policy can express.

    >>> from skcrm import StackedPOEMClassifier
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]] * 50
    >>> actions = (["mail"] * 4 + ["sms"] * 4) * 25
    >>> losses = [0, 1, 1, 0, 1, 0, 0, 1] * 25
    >>> model = StackedPOEMClassifier(random_state=0)
    >>> model.fit(X, actions, losses, [0.5] * 200).predict([[0, 0], [0, 1]])
    array(['mail', 'sms'], dtype='<U4')
    """

    # Pickles name the public path, so that they outlive a move of this file.
    __module__ = "skcrm"
    __metadata_request__fit: ClassVar = LOG_METADATA | {"groups": True}
    _member_lists = ("loss_models", "policies")

    def __init__(
        self,
        *,
        loss_models: Any = "auto",
        policies: Any = "auto",
        cv: Any = 4,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.loss_models = loss_models
        self.policies = policies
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
        """Fit the members and their weights to the log.

        Without losses and propensities, it warns and takes `y` for true labels. It
        then fits only the policies, and weighs them by likelihood.

        Parameters
        ----------
        {log}
        {groups}

        Returns
        -------
        self
            The fitted learner.
        """
        X, y = unpack_log(X, y, losses, propensities, actions)
        self._note_feedback(y)
        self._warn(self._fit(X, y, sample_weight, groups)[1])
        return self

    @with_shared_docs()
    def fit_predict_loss(
        self,
        X: Any,
        y: Any = None,
        losses: Any = None,
        propensities: Any = None,
        *,
        actions: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Array:
        """Fit, and return each row's modelled losses from members that never saw it.

        This takes no longer than `fit`. Unlike `predict_loss` on the training rows, the
        result is distributed as it will be on new rows.

        Parameters
        ----------
        {log}
        {groups}

        Returns
        -------
        ndarray of shape (n_rows, n_columns)
            Laid out as by `predict_loss`. It is NaN for rows of weight 0, and for
            those that no split holds out.
        """
        X, y = unpack_log(X, y, losses, propensities, actions)
        self._note_feedback(y)
        table, trouble = self._fit(X, y, sample_weight, groups)
        self._warn(trouble)
        return table

    def predict_loss(self, X: Any) -> Array:
        """Return the modelled loss of each action, on the scale of the logged losses.

        The policy also weighs how much the log says of each action, so `predict` may
        differ from the lowest loss where actions are close.

        Parameters
        ----------
        X : array-like, data frame, sparse matrix or Candidates
            The contexts, of shape (n_rows, n_features).

        Returns
        -------
        ndarray of shape (n_rows, n_columns)
            Laid out as by `predict_proba`, and padded with infinity. For label sets,
            what setting each label adds. After a fit to true labels, the loss is the
            number of wrong choices.
        """

        def losses_of(views: Views) -> Array:
            return views.space.loss_table(modelled_losses(self._stack, views))

        return self._in_batches(losses_of, X)[1]

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, groups: Any
    ) -> tuple[Array, str | None]:
        """Return the held-out modelled losses, and what is wrong with the log."""
        jobs = Jobs(self.n_jobs, self.verbose)
        for name in self._member_lists:
            check_members(name, getattr(self, name))
        chunks.refuse_lazy(getattr(y, "losses", y), "y")
        X = _check_contexts(X)
        # The features are encoded later, from the rows that count.
        blank = with_features(X, np.zeros((features_of(X).shape[0], 1)))
        rows, space = check_rows(self, blank, y, sample_weight)
        refuse_many_actions(self, space)
        validate_data(self, features_of(X), skip_check_array=True)
        problem = Problem(rows, space)
        counts = np.ones(X.shape[0], dtype=bool)
        if sample_weight is not None:
            sample_weight = check_sample_weight(sample_weight, len(counts))
            counts = sample_weight != 0
            X = take_rows(X, np.flatnonzero(counts))
        rng = check_random_state(self.random_state)
        with block_threads():
            views = fit_views(X, problem.whole.space, rng)
        log = replace(problem.whole, features=views["numbers"])
        splits = self._splits(log, y, sample_weight, groups, rng)
        seed = rng.randint(MAX_SEED)
        stacking = Stacking(self.loss_models, self.policies, seed, jobs)
        if self._saw_feedback:
            fit = stacking.fit(log, views, splits, problem.losses)
            self.cv_results_ = _tabulate(fit.standings, fit.weights, problem.losses)
        else:
            fit = stacking.fit_labels(log, views, splits)
            self.__dict__.pop("cv_results_", None)
        self._stack, self.weights_ = fit.stack, fit.weights
        self.classes_, self.action_space_ = space.classes, space.name
        held_out = log.space.loss_table(fit.held_out_losses)
        table = np.full((len(counts), held_out.shape[1]), np.nan)
        table[counts] = held_out
        return table, describe_log_fault(problem) if self._saw_feedback else None

    def _splits(self, log: Block, y: Any, *arguments: Any) -> Splits:
        if not self._saw_feedback:
            # scikit-learn expects a classifier to fit any number of true labels.
            if len(log) < FEWEST_ROWS:
                return [(np.arange(len(log)),) * 2]
            labels = check_actions(y, name="y")
            y = Feedback(labels, np.zeros(len(labels)), 1.0)
        return make_splits(self.cv, log, y, *arguments)[0]

    def _read_scores(self, read: Callable[[ActionSpace, Array], Any], X: Any) -> Any:
        return read(*self._in_batches(lambda v: policy_scores(self._stack, v), X))

    def _in_batches(
        self, function: Callable[[Views], Array], X: Any
    ) -> tuple[ActionSpace, Array]:
        check_is_fitted(self, "weights_")
        X = _check_contexts(X)
        space, recipe = fitted_space(self, X), self._stack["recipe"]
        validate_data(self, features_of(X), skip_check_array=True, reset=False)
        n_batches = min(-(-features_of(X).shape[0] // _BATCH_ROWS), X.shape[0])
        if n_batches == 1:
            # On a few rows, boosting would spend its time on waking threads.
            with one_openmp_thread() if X.shape[0] < _FEW_ROWS else nullcontext():
                return space, function(Views(recipe, X, space))
        batches = np.array_split(np.arange(X.shape[0]), n_batches)
        parts = (Views(recipe, take_rows(X, b), space.take(b)[0]) for b in batches)
        return space, np.concatenate([function(views) for views in parts])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags


def _check_contexts(X: Any) -> Any:
    return with_features(X, check_table(features_of(X)))


def _tabulate(
    standings: dict[str, Standing], weights: dict[str, float], losses: LossSummary
) -> dict[str, Any]:
    risk, modelled, error, mean_weight, n_effective = np.transpose(
        [*standings.values()]
    )
    return {
        "learner": list(standings),
        "weight": np.array([*weights.values(), sum(weights.values())]),
        "risk": losses.restore(risk),
        "std_error": losses.scale * error,
        "rank": rankdata(risk, method="min"),
        "modelled_risk": losses.restore(modelled),
        "mean_weight": mean_weight,
        "effective_sample_size": n_effective,
    }
