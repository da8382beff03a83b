"""What every action space offers."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from skcrm._base.typing import Array


class ActionSpace(ABC):
    """The distributions ``h(a|x) ∝ exp(Σ indicators(a) · scores(x))``.

    *Entries* are arrays shaped like the scores ``features @ coef``: a row for each
    row of the log, or for each candidate, and `n_columns` columns. `probabilities`
    are entries too: the expectation of the indicators. *Codes* are the space's own
    form of the actions, one for each row of the log.
    """

    #: The number of columns of the scores.
    n_columns: int
    #: How many independent choices make up one action.
    n_choices = 1
    #: What a classifier over this space calls `classes_`.
    classes: Array

    @abstractmethod
    def encode(self, actions: Array) -> Array:
        """Return the codes of checked actions."""

    @abstractmethod
    def decode(self, codes: Array) -> Array:
        """Return the actions that the codes stand for."""

    @abstractmethod
    def indicators(self, codes: Array) -> Array:
        """Return boolean entries that are true where the action is."""

    @abstractmethod
    def log_likelihood(self, scores: Array, codes: Array) -> tuple[Array, Array]:
        """Return ``log h(a|x)`` a row, and its gradient in the scores.

        The gradient is ``indicators − probabilities``. It overwrites `scores`.
        """

    @abstractmethod
    def log_probabilities(self, scores: Array) -> Array:
        """Return the logarithm of `probabilities`, exact in the tails."""

    def probabilities(self, scores: Array) -> Array:
        """Return the chance that each indicator is 1."""
        return np.exp(self.log_probabilities(scores))

    @abstractmethod
    def probability_of(self, probabilities: Array, codes: Array) -> Array:
        """Return ``h(a|x)`` a row."""

    @abstractmethod
    def uniform(self) -> Array | float:
        """Return the probabilities of a uniform draw, to broadcast against entries."""

    @abstractmethod
    def mode(self, scores: Array) -> Array:
        """Return the codes of the most likely actions."""

    @abstractmethod
    def sample(self, probabilities: Array, rng: np.random.RandomState) -> Array:
        """Return the codes of one random action a row."""

    def expectation_gradient(self, probabilities: Array, values: Array) -> Array:
        """Return the gradient of ``row_sums(probabilities · values)`` in the scores."""
        mean = self.row_sums(probabilities * values)
        return probabilities * (values - self.per_entry(mean))

    def row_sums(self, entries: Array) -> Array:
        """Add up the entries of each row of the log."""
        # Several times quicker than sum(axis=1) on short rows.
        return entries @ np.ones(entries.shape[1], dtype=entries.dtype)

    def per_entry(self, row_values: Array) -> Array:
        """Return one value a row in a shape that broadcasts against entries."""
        return row_values[:, None]

    def take(self, rows: Array | slice) -> tuple[Self, Array | slice]:
        """Return the space of some rows of the log, and the index of their entries."""
        return self, rows

    def log_probability_table(self, scores: Array) -> Array:
        """Return what `predict_log_proba` gives."""
        return self.log_probabilities(scores)

    def score_table(self, scores: Array) -> Array:
        """Return what `decision_function` gives."""
        return scores
