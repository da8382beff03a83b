"""The predictions of a policy that gives every action a score."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skcrm._base.typing import Array, Seed
from skcrm._spaces import ActionSpace, Distribution
from skcrm._spaces.serving import sample_actions


class SampleMixin:
    """Serving with exploration, for anything that `sample_actions` can read."""

    def sample(
        self,
        X: Any,
        *,
        epsilon: float = 0.0,
        greedy: bool = False,
        available: Any = None,
        random_state: Seed | np.random.Generator = None,
    ) -> tuple[Array, Array]:
        """Draw an action for each row, with the propensity to log beside it.

        Parameters
        ----------
        X : array-like, sparse matrix or Candidates of shape (n_rows, n_features)
            The contexts.
        epsilon : float, default=0.0
            The chance of a uniform draw, label by label for multilabel actions.
        greedy : bool, default=False
            Whether to explore around `predict`, and not around `predict_proba`.
        available : array-like of bool, data frame or list of str, default=None
            The actions that may be taken, for all rows or for each: a mask, a frame
            or their names. See `sample_actions`.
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
        return sample_actions(
            self,
            X,
            epsilon=epsilon,
            greedy=greedy,
            available=available,
            random_state=random_state,
        )


class PolicyMixin(SampleMixin):
    """A classifier's methods, given ``_read_scores(read, X)``.

    That checks `X`, and returns ``read(space, scores)``.
    """

    _read_scores: Callable[[Callable[[ActionSpace, Array], Any], Any], Any]

    def decision_function(self, X: Any) -> Array:
        """Return the scores, which are log-probabilities up to a constant per row.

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
        return self._read_scores(lambda space, scores: space.score_table(scores), X)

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
        return self._read_scores(lambda space, scores: space.best_actions(scores), X)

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
        return self._read_scores(
            lambda space, scores: space.log_probability_table(scores), X
        )

    def __skcrm_distribution__(self, X: Any) -> Distribution:
        return self._read_scores(lambda space, scores: space.distribution(scores), X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.sparse = True
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_label = True
        return tags
