"""One of two classes: a single sigmoid, as in scikit-learn's linear classifiers."""

import numpy as np

from skcrm._base.typing import Array
from skcrm._spaces.multiclass import Multiclass
from skcrm._spaces.multilabel import Multilabel


class Binary(Multilabel):
    """One label, which is set when the action is the second class."""

    def __init__(self, classes: Array) -> None:
        super().__init__(1)
        self.classes = classes

    def encode(self, actions: Array) -> Array:
        return super().encode(Multiclass(self.classes).encode(actions)[:, None])

    def decode(self, codes: Array) -> Array:
        return self.classes[super().decode(codes)[:, 0]]

    def log_probability_table(self, scores: Array) -> Array:
        return self.log_probabilities(np.hstack([-scores, scores]))

    def score_table(self, scores: Array) -> Array:
        return scores[:, 0]
