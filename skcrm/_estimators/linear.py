"""Predictions of a fitted linear policy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from skcrm._base.typing import Array, Matrix, Seed
from skcrm._data import Candidates, chunks
from skcrm._estimators.inputs import (
    check_chunk_features,
    check_chunked_contexts,
    check_contexts,
)
from skcrm._spaces import ActionSpace, Binary, Multiclass, Multilabel, Ragged
from skcrm._spaces.policy import sample_actions

# Saved models hold these names.
_SPACE_NAMES = {
    Binary: "binary",
    Multiclass: "multiclass",
    Multilabel: "multilabel",
    Ragged: "candidates",
}


class LinearPolicy(ClassifierMixin, BaseEstimator):
    """A classifier made of `coef_`, `intercept_`, `classes_` and `action_space_`.

    Its predictions on a Dask array are Dask arrays, not yet computed.
    """

    def decision_function(self, X: Any) -> Array:
        """Return the scores, which are log-probabilities up to a constant a row.

        Parameters
        ----------
        X : array-like, sparse matrix or Candidates of shape (n_rows, n_features)
            The contexts.

        Returns
        -------
        ndarray of shape (n_rows, n_columns)
            Laid out as by `predict_proba`, with log-odds for labels and ``-inf`` for
            padding. For two classes, the second's log-odds in shape (n_rows,).
        """
        return self._apply(lambda space, scores: space.score_table(scores), X)

    def predict(self, X: Any) -> Array:
        """Return each row's most likely action.

        Parameters
        ----------
        X : array-like, sparse matrix or Candidates of shape (n_rows, n_features)
            The contexts.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_labels)
            Classes, positions among the candidates, or a 0/1 matrix.
        """
        return self._apply(lambda space, scores: space.decode(space.mode(scores)), X)

    def predict_proba(self, X: Any) -> Array:
        """Return the policy's probabilities.

        Parameters
        ----------
        X : array-like, sparse matrix or Candidates of shape (n_rows, n_features)
            The contexts.

        Returns
        -------
        ndarray of shape (n_rows, n_columns)
            The chance of each of `classes_`, that each label is set, or of each
            position among the candidates, padded with zeros.
        """
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`, exact even where that underflows.

        Parameters
        ----------
        X : array-like, sparse matrix or Candidates of shape (n_rows, n_features)
            The contexts.

        Returns
        -------
        ndarray of shape (n_rows, n_columns)
            Laid out as by `predict_proba`.
        """
        return self._apply(lambda space, scores: space.log_probability_table(scores), X)

    def sample(
        self,
        X: Any,
        *,
        epsilon: float = 0.0,
        random_state: Seed | np.random.Generator = None,
    ) -> tuple[Array, Array]:
        """Draw an action for each row, with the propensity to log beside it.

        Parameters
        ----------
        X : array-like, sparse matrix or Candidates of shape (n_rows, n_features)
            The contexts.
        epsilon : float, default=0.0
            The chance of a uniform draw, label by label for multilabel actions.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the draws. The same integer repeats them, which makes the
            propensities false over several calls: when serving, leave it None.

        Returns
        -------
        actions : ndarray of shape (n_rows,) or (n_rows, n_labels)
            The actions drawn.
        propensities : ndarray of shape (n_rows,)
            Their probabilities, exploration included.
        """
        return sample_actions(self, X, epsilon=epsilon, random_state=random_state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = True
        return tags

    def _store(self, space: ActionSpace, coef: Array, dtype: Any) -> None:
        self.action_space_ = _SPACE_NAMES[type(space)]
        self.classes_ = space.classes
        self.coef_ = coef[:-1].T.astype(dtype)
        self.intercept_ = coef[-1].astype(dtype)

    def _stored_coef(self) -> Array:
        return np.vstack([self.coef_.T, self.intercept_]).astype(np.float64)

    def _is_fitted_to(self, space: ActionSpace, n_features: int) -> bool:
        return (
            self.action_space_ == _SPACE_NAMES[type(space)]
            and self.coef_.shape[1] == n_features
            and (
                isinstance(space, Ragged)
                or np.array_equal(self.classes_, space.classes)
            )
        )

    def _apply(self, read: Callable[[ActionSpace, Array], Array], X: Any) -> Array:
        """Return what `read` makes of the scores; lazily, if `X` is a Dask array."""
        check_is_fitted(self)
        if isinstance(X, Candidates) != (self.action_space_ == "candidates"):
            fitted_to = "a table" if isinstance(X, Candidates) else "Candidates"
            raise ValueError(
                f"This model was fitted to {fitted_to}, so X must be that too; got "
                f"{type(X).__name__}."
            )
        space, coef = self._space(X), (self.coef_, self.intercept_)
        if chunks.is_chunked(X):
            check_chunked_contexts(self, X, reset=False)
            return chunks.map_chunks(partial(_apply_to_chunk, read, space, coef), X)
        X = check_contexts(self, X, reset=False)
        features = X.features if isinstance(X, Candidates) else X
        return read(space, _scores(features, *coef))

    def _space(self, X: Any) -> ActionSpace:
        if self.action_space_ == "candidates":
            return Ragged.of(X)
        if self.action_space_ == "multilabel":
            return Multilabel(len(self.classes_))
        kind = Binary if self.action_space_ == "binary" else Multiclass
        return kind(self.classes_)


def _scores(features: Matrix, coef: Array, intercept: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        scores = features @ coef.T + intercept
    if not np.isfinite(scores).all():
        raise ValueError(
            "The scores overflow: X holds values far larger than those that the model "
            "was fitted to. Scale X as it was scaled then."
        )
    # Probabilities become propensities, which need float64's range.
    return scores.astype(np.float64, copy=False)


def _apply_to_chunk(
    read: Callable[[ActionSpace, Array], Array],
    space: ActionSpace,
    coef: tuple[Array, Array],
    chunk: Matrix,
) -> Array:
    return read(space, _scores(check_chunk_features(chunk), *coef))
