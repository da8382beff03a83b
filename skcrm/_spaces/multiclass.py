"""One of several classes: a softmax."""

import numpy as np
from scipy.special import log_softmax

from skcrm._base.typing import Array
from skcrm._spaces.base import ActionSpace


class Multiclass(ActionSpace):
    """Codes are positions in `classes`, which need not be sorted."""

    def __init__(self, classes: Array) -> None:
        self.classes = classes
        self.n_columns = len(classes)

    def encode(self, actions: Array) -> Array:
        unknown = self.unknown(actions)
        if unknown.size:
            raise ValueError(
                f"The action {unknown.tolist()[0]!r} is not among the classes "
                f"{self.classes}. Name every action in classes= on the first call."
            )
        order = np.argsort(self.classes)
        return order.astype(np.int32)[
            np.searchsorted(self.classes, actions, sorter=order)
        ]

    def unknown(self, actions: Array) -> Array:
        """Return the distinct actions that are not among the classes."""
        if actions.ndim != 1:
            raise ValueError(
                "The policy picks one class a row, so actions must be a vector; "
                f"got shape {actions.shape}."
            )
        if _is_text(actions) != _is_text(self.classes):
            raise ValueError(
                f"The policy's actions look like {self.classes[:1].tolist()[0]!r}, but "
                f"the log's like {actions[:1].tolist()[0]!r}. Use strings or numbers "
                "for both."
            )
        return np.setdiff1d(actions, self.classes)

    def decode(self, codes: Array) -> Array:
        return self.classes[codes]

    def indicators(self, codes: Array) -> Array:
        return codes[:, None] == np.arange(self.n_columns)

    def log_likelihood(self, scores: Array, codes: Array) -> tuple[Array, Array]:
        # Column-major and flat, as work along short rows and pairs of indices are slow.
        scores = np.asfortranarray(scores)
        flat, logged = scores.ravel("F"), codes * len(codes) + np.arange(len(codes))
        scores -= scores.max(axis=1, keepdims=True)
        logged_scores = flat.take(logged)
        gradient = np.exp(scores, out=scores)
        total = self.row_sums(gradient)
        gradient *= self.per_entry(-1 / total)
        flat[logged] = flat.take(logged) + 1
        return logged_scores - np.log(total), gradient

    def log_probabilities(self, scores: Array) -> Array:
        return log_softmax(scores, axis=1)

    def probability_of(self, probabilities: Array, codes: Array) -> Array:
        return probabilities[np.arange(len(codes)), codes]

    def uniform(self) -> float:
        return 1 / self.n_columns

    def mode(self, scores: Array) -> Array:
        return scores.argmax(axis=1)

    def sample(self, probabilities: Array, rng: np.random.RandomState) -> Array:
        cumulative = probabilities.cumsum(axis=1)
        draws = rng.random_sample(len(cumulative)) * cumulative[:, -1]
        return (cumulative > self.per_entry(draws)).argmax(axis=1)


def _is_text(values: Array) -> bool:
    return isinstance(values[0], str | bytes)
