"""The Laplace prior."""

from dataclasses import dataclass

import numpy as np

from skcrm._base.typing import Array


@dataclass
class L1:
    """``alpha · Σ |units · weights|``, which gives exact zeros."""

    alpha: float
    units: Array
    curvature = 0.0

    @property
    def kinks(self) -> Array:
        return self.alpha * self.units

    def smooth(self, weights: Array) -> tuple[float, float]:
        return 0.0, 0.0

    def majorised(self, weights: Array) -> "L1":
        return self

    def shrink(
        self, weights: Array, rates: Array, n_steps: Array | int, features: Array
    ) -> Array:
        reach = n_steps * rates * self.alpha * self.units.take(features, axis=0)
        return weights - np.clip(weights, -reach, reach)
