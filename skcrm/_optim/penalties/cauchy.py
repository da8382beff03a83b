"""The Cauchy prior."""

from dataclasses import dataclass

import numpy as np

from skcrm._base.typing import Array
from skcrm._optim.penalties.l2 import L2


@dataclass
class Cauchy:
    """``alpha · Σ log(1 + (units · weights / scale)²)``, which spares large weights."""

    alpha: float
    units: Array
    scale: float
    kinks = None

    @property
    def curvature(self) -> float:
        return 2 * self.alpha / self.scale**2

    def smooth(self, weights: Array) -> tuple[float, Array]:
        value = self.alpha * np.log1p((self.units * weights / self.scale) ** 2).sum()
        return float(value), self.majorised(weights).smooth(weights)[1]

    def majorised(self, weights: Array) -> L2:
        # The logarithm is concave in the squared weight, so its tangent lies above it.
        squares = (self.units * weights) ** 2
        return L2(2 * self.alpha / (self.scale**2 + squares), self.units)
