"""Any subset of q labels: one sigmoid a label, so the 2^q actions are never listed."""

import numpy as np
from scipy.special import expit, log_expit

from skcrm._base.typing import Array
from skcrm._spaces.base import ActionSpace

# Above this, exp nears float32's limit, and log(1 + exp(z)) is z to rounding.
_LINEAR_ABOVE = 80.0


class Multilabel(ActionSpace):
    """Codes are an int8 matrix: −1 for a label that is set, +1 for one that is not."""

    def __init__(self, n_labels: int) -> None:
        self.n_columns = self.n_choices = n_labels
        self.classes = np.arange(n_labels)

    def encode(self, actions: Array) -> Array:
        if actions.shape[1:] != (self.n_columns,):
            raise ValueError(
                f"The policy sets {self.n_columns} labels, so actions must be a 0/1 "
                f"matrix with as many columns; got shape {actions.shape}."
            )
        return _signs(actions != 0)

    def decode(self, codes: Array) -> Array:
        return self.indicators(codes).astype(int)

    def indicators(self, codes: Array) -> Array:
        return codes < 0

    def log_likelihood(self, scores: Array, codes: Array) -> tuple[Array, Array]:
        # With z = code · score, the logged value of a label has chance 1 / (1 + e^z).
        z = np.multiply(scores, codes, out=scores)
        excess: Array | float = 0.0
        if z.max() > _LINEAR_ABOVE:
            excess = self.row_sums(np.maximum(z - _LINEAR_ABOVE, 0))
            np.minimum(z, _LINEAR_ABOVE, out=z)
        odds = np.exp(z, out=z)
        negated_total = -1 - odds
        gradient = np.divide(odds, negated_total, out=odds)
        gradient *= codes
        if negated_total.flags.f_contiguous:
            # One logarithm a row, unless the product overflows.
            with np.errstate(over="ignore"):
                products = np.abs(negated_total.prod(axis=1))
            if products.max() < np.inf:
                return -(np.log(products) + excess), gradient
        total = np.negative(negated_total, out=negated_total)
        return -(self.row_sums(np.log(total, out=total)) + excess), gradient

    def log_probabilities(self, scores: Array) -> Array:
        return log_expit(scores)

    def probabilities(self, scores: Array) -> Array:
        return expit(scores)

    def probability_of(self, probabilities: Array, codes: Array) -> Array:
        return np.where(codes < 0, probabilities, 1 - probabilities).prod(axis=1)

    def uniform(self) -> float:
        return 0.5

    def mode(self, scores: Array) -> Array:
        return _signs(scores > 0)

    def sample(self, probabilities: Array, rng: np.random.RandomState) -> Array:
        return _signs(rng.random_sample(probabilities.shape) < probabilities)

    def expectation_gradient(self, probabilities: Array, values: Array) -> Array:
        return probabilities * (1 - probabilities) * values


def _signs(is_set: Array) -> Array:
    return np.where(is_set, np.int8(-1), np.int8(1))
