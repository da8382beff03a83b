"""The best policy whose mean cost stays within a budget."""

import warnings
from typing import Any, ClassVar, Self

import joblib
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted

from skcrm._base.seeds import MAX_SEED, seeded_clone
from skcrm._base.typing import Array, Seed
from skcrm._estimators.common.class_logs import check_class_log
from skcrm._estimators.common.docstrings import with_shared_docs
from skcrm._estimators.common.inputs import fitted_space, unpack_log
from skcrm._estimators.common.log_mixin import LOG_METADATA, LogMixin
from skcrm._estimators.common.policy_mixin import SampleMixin
from skcrm._estimators.stack import StackedPOEMClassifier
from skcrm._learners.budget.costs import check_costs
from skcrm._learners.budget.inner_estimator import (
    fit_on_log,
    modelled_losses,
    without_search,
)
from skcrm._learners.budget.pricing import cross_fit_price
from skcrm._learners.budget.spending import allocate
from skcrm._learners.budget.upgrades import Upgrades
from skcrm._learners.class_log import ClassLog
from skcrm.exceptions import NoFeedbackWarning, OverlapWarning


@with_shared_docs()
class BudgetClassifier(
    LogMixin, SampleMixin, MetaEstimatorMixin, ClassifierMixin, BaseEstimator
):
    """A policy that spends a budget where it gains the most.

    Each row gets the action that minimises its modelled loss plus `price_` times the
    action's cost. The price is found by cross-validation, so that the mean cost on
    new rows meets the budget. Read more in the :doc:`user guide </decisions>`.

    Parameters
    ----------
    estimator : estimator, default=None
        A learner with `predict_loss`, which may be inside a pipeline or a search. By
        default a :class:`StackedPOEMClassifier`.
    costs : mapping, default=None
        What one decision costs, by action. An action that is absent costs 0.
    budget : float, default=None
        The limit on the mean cost per row. None is no limit.
    random_state : int, RandomState instance or None, default=None
        Seeds the folds, the estimator if it has no seed, and the splitting of ties.

    Attributes
    ----------
    estimator_ : estimator
        The estimator, fitted to all rows.
    price_ : float
        The loss that one more unit of budget would save; 0 if the budget is not used
        up. Money that buys no gain is not spent. It is infinite if the budget pays
        for the cheapest action only.
    tie_share_ : float
        The chance of the dearer action, for a row whose gain just equals the price.
    costs_ : ndarray of shape (n_actions,)
        The cost of each of `classes_`.
    classes_ : ndarray
        The actions.
    action_space_ : str
        Always ``"multiclass"``.
    {features}

    See Also
    --------
    skcrm.plotting.BudgetDisplay : The outcome at every budget.

    Examples
    --------
    Mail helps everybody, but the first kind of customer the most.

    >>> from skcrm import BudgetClassifier, Feedback, PolicyTreeClassifier
    >>> X = [[0], [0], [1], [1]] * 50
    >>> feedback = Feedback(["mail", "none"] * 100, [-3, 0, -1, 0] * 50, [0.5] * 200)
    >>> model = BudgetClassifier(PolicyTreeClassifier(), costs={"mail": 1}, budget=0.5)
    >>> model.fit(X, feedback).allocate([[0], [1]]).tolist()
    ['mail', 'none']
    """

    __module__ = "skcrm"
    __metadata_request__fit: ClassVar = LOG_METADATA | {"groups": True}
    _predicts_at_random = True

    def __init__(
        self,
        estimator: Any = None,
        *,
        costs: Any = None,
        budget: float | None = None,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.costs = costs
        self.budget = budget
        self.random_state = random_state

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
        """Fit the estimator, and find the price.

        If the budget can bind, three copies of the estimator are fitted too.

        Parameters
        ----------
        {log}
        {groups}

        Returns
        -------
        self
            The fitted policy.
        """
        X, y = unpack_log(X, y, losses, propensities, actions)
        log = check_class_log(self, X, y, sample_weight, groups)
        self.costs_ = check_costs(self.costs, self.budget, log.space.classes)
        self.classes_, self.action_space_ = log.space.classes, log.space.name
        self._note_feedback(y)
        rng = check_random_state(self.random_state)
        with warnings.catch_warnings(action="ignore", category=NoFeedbackWarning):
            self.estimator_ = self._fit_copy(self._template(), log, rng)
            self.price_, self.tie_share_ = self._find_price(log, rng)
        self._seed = None if self.random_state is None else int(rng.randint(MAX_SEED))
        return self

    @property
    def n_features_in_(self) -> int:
        """The number of features."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """The features' names, if X had them."""
        return self.estimator_.feature_names_in_

    def predict_loss(self, X: Any) -> Array:
        """Return the estimator's modelled losses, without the costs.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The contexts, as the estimator takes them.

        Returns
        -------
        ndarray of shape (n_rows, n_actions)
            A column for each of `classes_`.
        """
        check_is_fitted(self)
        return modelled_losses(self.estimator_, X, self.classes_)

    def predict_proba(self, X: Any) -> Array:
        """Return the chance with which `predict` gives each action.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The contexts, as the estimator takes them.

        Returns
        -------
        ndarray of shape (n_rows, n_actions)
            1 for the best action, except in rows that are tied at the price.
        """
        upgrades = Upgrades.of(self.predict_loss(X), self.costs_)
        return upgrades.probabilities(self.price_, self.tie_share_, len(self.classes_))

    def predict(self, X: Any) -> Array:
        """Decide row by row, so that the budget is met on average.

        Ties are split at random. With a `random_state`, the same `X` always gets the
        same actions.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The contexts, as the estimator takes them.

        Returns
        -------
        ndarray of shape (n_rows,)
            The actions.
        """
        table = self.predict_proba(X)
        if table.max(axis=1).min() == 1:
            return self.classes_[table.argmax(axis=1)]
        return fitted_space(self, X).from_table(table).sample(self._tie_breaker(X))

    def allocate(self, X: Any, *, budget: float | None = None) -> Array:
        """Decide for a whole batch, whose mean cost never exceeds the budget.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The contexts, as the estimator takes them.
        budget : float, default=None
            A limit on the mean cost per row, in place of the policy's own.

        Returns
        -------
        ndarray of shape (n_rows,)
            The actions.
        """
        losses = self.predict_loss(X)
        budget = self.budget if budget is None else budget
        check_costs(self.costs, budget, self.classes_)
        limit = np.inf if budget is None else budget
        return self.classes_[allocate(losses, self.costs_, limit, self._tie_breaker(X))]

    def _template(self) -> Any:
        return StackedPOEMClassifier() if self.estimator is None else self.estimator

    def _fit_copy(self, model: Any, log: ClassLog, rng: np.random.RandomState) -> Any:
        # A fold may lack a rare action, whose cost would look like a misspelling.
        pairs = zip(self.classes_.tolist(), self.costs_.tolist(), strict=True)
        logged = set(np.unique(log.actions).tolist())
        costs = {action: cost for action, cost in pairs if action in logged}
        limits = {"costs": costs, "budget": self.budget}
        return fit_on_log(seeded_clone(model, rng), log, limits)

    def _find_price(
        self, log: ClassLog, rng: np.random.RandomState
    ) -> tuple[float, float]:
        if self.budget is None or self.budget >= self.costs_.max():
            return 0.0, 0.0
        if self.budget == self.costs_.min():
            return np.inf, 0.0  # At any finite price, some new row may be worth it.
        template = without_search(self.estimator_)

        def refit(rows: ClassLog) -> Array:
            # What is wrong with the log has been said, and the rest is of one fold.
            with warnings.catch_warnings(action="ignore", category=OverlapWarning):
                model = self._fit_copy(template, rows, rng)
            return modelled_losses(model, log.X, self.classes_)

        losses = self.predict_loss(log.X)
        return cross_fit_price(log, losses, refit, self.costs_, self.budget, rng)

    def _tie_breaker(self, X: Any) -> np.random.RandomState:
        # One fixed seed would give the same draw to all rows that come one at a time.
        if self._seed is None:
            return np.random.RandomState()
        return np.random.RandomState([self._seed, int(joblib.hash(X)[:8], 16)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._template()).input_tags
        return tags
