"""Weights that leave the heaviest rows to the loss model."""

from typing import Self

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.blocks import Blocks
from skcrm._risks.doubly_robust import DoublyRobust
from skcrm._risks.summary import Summary


class SwitchDoublyRobust(DoublyRobust):
    """The doubly robust risk, with every weight above `M` set to 0.

    After Wang, Agarwal and Dudík (2017), "Optimal and Adaptive Off-policy Evaluation
    in Contextual Bandits".
    """

    name = "switch_dr"

    def tamed(self, weights: Array) -> Array:
        return np.where(weights <= self.threshold, weights, 0.0)

    def bias(self, max_weight: float) -> str | None:
        if max_weight > self.threshold:
            return f"dropping the weights above M={self.threshold:.3g}"
        return None

    def adapt(self, blocks: Blocks, summary: Summary) -> Self:
        risk = super().adapt(blocks, summary)
        if self.threshold is not None:
            return risk
        return risk.with_least_error(summary.weight_levels, blocks)
