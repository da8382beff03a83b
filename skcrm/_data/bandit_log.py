"""A whole log as a named tuple."""

from typing import Any, NamedTuple

from skcrm._base.typing import Array
from skcrm._data.feedback import Feedback


class BanditLog(NamedTuple):
    """Contexts with the actions taken, their losses and their propensities.

    It unpacks into the four arguments of a learner's `fit`, and a learner also takes
    it whole, as `X`. Searches and splitters take ``log.X, log.feedback``.

    Attributes
    ----------
    X : array-like, sparse matrix or Candidates of shape (n_rows, n_features)
        The contexts.
    actions : ndarray of shape (n_rows,) or (n_rows, n_labels)
        The actions taken.
    losses : ndarray of shape (n_rows,)
        The losses that followed.
    propensities : ndarray of shape (n_rows,)
        The probability with which each action was taken.
    """

    X: Any
    actions: Array
    losses: Array
    propensities: Array

    @property
    def feedback(self) -> Feedback:
        """Everything but `X`, to be passed as `y`."""
        return Feedback(self.actions, self.losses, self.propensities)


# Pickles name the public path, so that they outlive a move of this file.
BanditLog.__module__ = "skcrm"
