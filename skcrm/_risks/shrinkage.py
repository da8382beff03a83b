"""Weights that fade smoothly as they grow."""

from typing import Self

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.blocks import Blocks
from skcrm._risks.doubly_robust import DoublyRobust
from skcrm._risks.summary import Summary


class ShrunkDoublyRobust(DoublyRobust):
    """The doubly robust risk with the weights ``s·w / (w² + s)``, which peak at √s.

    Su, Dimakopoulou, Krishnamurthy and Dudík (2020), "Doubly robust off-policy
    evaluation with shrinkage".
    """

    name = "shrunk_dr"
    setting = "s"

    def tamed(self, weights: Array) -> Array:
        return weights / (1 + weights**2 / self.threshold)

    def strongest_weight(self, largest: float) -> float:
        return min(largest, np.sqrt(self.threshold))

    def bias(self, max_weight: float) -> str | None:
        if self.threshold < np.inf:
            return f"shrinking the weights with s={self.threshold:.3g}"
        return None

    def adapt(self, blocks: Blocks, summary: Summary) -> Self:
        risk, levels = super().adapt(blocks, summary), summary.weight_levels
        if self.threshold is not None:
            return risk
        peaks = [np.inf, *(factor * levels[0] for factor in (8, 4, 2)), *levels]
        return risk.with_least_error([peak**2 for peak in peaks], blocks)
