"""The logging policy: a classifier that gives every action a chance."""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from skcrm._base.typing import Array, Matrix
from skcrm._base.versions import logistic_regression
from skcrm._data.checks import check_actions
from skcrm._data.crossing import side_by_side
from skcrm._data.indexing import count_rows
from skcrm._simulation.kinds import TINY, Classes, LabelSets, kind_of
from skcrm._spaces.policy import ModelPolicy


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
        kind = kind_of(y, classes)
        self.multilabel_, self.n_rows_ = bool(kind.row_shape), len(y)
        fitted = kind.fit(self.estimator, partial(self._fit_one, X), y)
        self.classes_, self.counts_, self.estimators_ = fitted
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return the chance of each class, or that each label is set."""
        check_is_fitted(self)
        validate_data(self, X, skip_check_array=True, reset=False)
        kind = self._kind()
        counts = kind.unmodelled(self.counts_, self.estimators_)
        table = np.tile(counts / self.n_rows_, (count_rows(X), 1))
        X = _with_bias(X) if self.estimator is None else X
        for model, columns in self.estimators_:
            # A label's own classifier gives two columns; the last is "set".
            chances = ModelPolicy(model).distribution(X).table()
            table[:, columns] = chances[:, -len(columns) :]
        if self.estimator is None:
            # Logistic regression rules nothing out: a 0 or a 1 is only rounding.
            table = np.clip(table, TINY, 1 - TINY)
        n_values = len(kind.values)
        table = kind.temper(table, 1 / (self.n_rows_ + n_values), self.temperature)
        return (1 - self.epsilon) * table + self.epsilon / n_values

    def predict(self, X: Any) -> Array:
        """Return the most likely action."""
        table = self.predict_proba(X)
        return self._kind().mode(table)

    def _kind(self) -> Classes | LabelSets:
        return (Classes, LabelSets)[self.multilabel_](self.classes_)

    def _fit_one(self, X: Any, y: Array, values: Array) -> Any:
        if self.estimator is not None:
            return clone(self.estimator).fit(X, y)
        # A row of zeros only adds a constant to the objective. One for each value makes
        # the solver accept a value that y never shows; the penalty keeps it possible.
        X = sparse.eye_array(len(y) + len(values), len(y), format="csr") @ _with_bias(X)
        # The paper leaves h0's penalty open; this one gives its reported losses.
        model = logistic_regression(
            C=0.1, fit_intercept=False, solver="newton-cg", tol=1e-6, max_iter=1000
        )
        return model.fit(X, np.concatenate([y, values]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = True
        return tags


def _with_bias(X: Any) -> Matrix:
    """Append a constant column, so that the bias is penalised like any weight."""
    X = check_array(X, accept_sparse="csr", dtype=np.float64, input_name="X")
    return side_by_side(X, np.ones((X.shape[0], 1)))
