"""The logging policy: a classifier that gives every action a chance."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import expit, logit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.utils import Tags, check_array, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skcrm._base.typing import Array, Matrix
from skcrm._base.versions import logistic_regression
from skcrm._data.checks import check_actions
from skcrm._data.indexing import count_rows
from skcrm._spaces.policy import policy_distribution

# The paper leaves h0's penalty open; this one gives its reported losses.
_C = 0.1
# Keeps both p and 1 − p above 0 in float64.
_TINY = float(np.finfo(np.float64).eps)


class Policy(ClassifierMixin, BaseEstimator):
    """The distribution from which a `BanditLogger` draws: its `policy_`.

    Parameters
    ----------
    estimator, temperature, epsilon
        As in `BanditLogger`.

    Attributes
    ----------
    classes_ : ndarray
        The actions, or the positions of the labels.
    multilabel_ : bool
        Whether an action is a set of labels.
    estimators_ : list of (classifier, ndarray)
        The fitted classifiers, each with the columns of `predict_proba` it fills.
    counts_ : ndarray
        How many training rows showed each class or label.
    n_rows_ : int
        The number of training rows.
    """

    # Pickles name the public path, so that they outlive a move of this file.
    __module__ = "skcrm"
    __qualname__ = "BanditLogger.Policy"

    def __init__(
        self, estimator: Any = None, *, temperature: float = 1.0, epsilon: float = 0.0
    ) -> None:
        self.estimator = estimator
        self.temperature = temperature
        self.epsilon = epsilon

    def fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Fit to true labels. `classes` names the actions if `y` lacks some."""
        validate_data(self, X, skip_check_array=True)
        y = check_actions(y, name="y")
        self.multilabel_ = y.ndim == 2
        self.n_rows_ = len(y)
        if self.multilabel_:
            self.classes_ = np.arange(y.shape[1])
            self.counts_ = (y != 0).sum(axis=0)
            self.estimators_ = self._fit_labels(X, y.astype(int))
        else:
            self.classes_ = np.unique(y if classes is None else classes)
            self.counts_ = (y[:, None] == self.classes_).sum(axis=0)
            self.estimators_ = self._fit_classes(X, y)
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return the chance of each class, or that each label is set."""
        check_is_fitted(self)
        validate_data(self, X, skip_check_array=True, reset=False)
        table = self._estimate(X)
        if self.multilabel_:
            unseen = 1 / (self.n_rows_ + 2)
            table = np.select([table == 0, table == 1], [unseen, 1 - unseen], table)
            table = np.clip(expit(logit(table) / self.temperature), _TINY, 1 - _TINY)
            return (1 - self.epsilon) * table + self.epsilon / 2
        n_classes = len(self.classes_)
        table[table == 0] = 1 / (self.n_rows_ + n_classes)
        table = np.maximum(softmax(np.log(table) / self.temperature, axis=1), _TINY)
        table /= table.sum(axis=1, keepdims=True)
        return (1 - self.epsilon) * table + self.epsilon / n_classes

    def predict(self, X: Any) -> Array:
        """Return the most likely action."""
        table = self.predict_proba(X)
        if self.multilabel_:
            return (table > 0.5).astype(int)
        return self.classes_[table.argmax(axis=1)]

    def _fit_labels(self, X: Any, y: Array) -> list[tuple[Any, Array]]:
        if self.estimator is None:
            X = _with_bias(X)
            return [
                (_fit_h0(X, y[:, j], np.arange(2)), np.array([j]))
                for j in range(y.shape[1])
            ]
        if isinstance(self.estimator, FrozenEstimator):
            return [(self.estimator, self.classes_)]
        # Most classifiers refuse a label that never varies.
        varying = np.flatnonzero(y.min(axis=0) < y.max(axis=0))
        tags = get_tags(self.estimator)
        joint = tags.target_tags.multi_output or (
            tags.classifier_tags is not None and tags.classifier_tags.multi_label
        )
        if joint and len(varying) > int(tags.target_tags.single_output):
            return [(clone(self.estimator).fit(X, y[:, varying]), varying)]
        return [(clone(self.estimator).fit(X, y[:, j]), np.array([j])) for j in varying]

    def _fit_classes(self, X: Any, y: Array) -> list[tuple[Any, Array]]:
        if self.estimator is None:
            model = _fit_h0(_with_bias(X), y, self.classes_)
        elif isinstance(self.estimator, FrozenEstimator):
            model = self.estimator
            self.classes_ = np.union1d(self.classes_, model.classes_)
            self.counts_ = (y[:, None] == self.classes_).sum(axis=0)
        elif np.count_nonzero(self.counts_) > 1:
            model = clone(self.estimator).fit(X, y)
        else:
            return []
        return [(model, np.searchsorted(self.classes_, model.classes_))]

    def _estimate(self, X: Any) -> Array:
        """Return the classifiers' probabilities, and frequencies where none is fit."""
        table = np.tile(self.counts_ / self.n_rows_, (count_rows(X), 1))
        if self.estimators_ and not self.multilabel_:
            table[:] = 0
        if self.estimator is None:
            X = _with_bias(X)
        for model, columns in self.estimators_:
            # A label's own classifier gives two columns; the last is "set".
            table[:, columns] = policy_distribution(model, X)[1][:, -len(columns) :]
        if self.estimator is None:
            # Logistic regression rules nothing out: a 0 or a 1 is only rounding.
            return np.clip(table, _TINY, 1 - _TINY)
        return table

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = True
        return tags


def _with_bias(X: Any) -> Matrix:
    """Append a constant column, so that the bias is penalised like any weight."""
    X = check_array(X, accept_sparse="csr", dtype=np.float64, input_name="X")
    ones = np.ones((X.shape[0], 1))
    if sparse.issparse(X):
        return sparse.hstack([X, sparse.csr_array(ones)], format="csr")
    return np.hstack([X, ones])


def _fit_h0(X: Matrix, y: Array, classes: Array) -> LogisticRegression:
    # A row of zeros only adds a constant to the objective. One for each class makes
    # the solver accept a class that y never shows, and the penalty keeps it possible.
    shape = len(classes), X.shape[1]
    if sparse.issparse(X):
        X = sparse.vstack([X, sparse.csr_array(shape)], format="csr")
    else:
        X = np.vstack([X, np.zeros(shape)])
    model = logistic_regression(
        C=_C, fit_intercept=False, solver="newton-cg", tol=1e-6, max_iter=1000
    )
    return model.fit(X, np.concatenate([y, classes]))
