"""The Gaussian prior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skcrm._base.typing import Array


@dataclass
class L2:
    """``alpha / 2 · Σ (units · (weights − centre))²``."""

    alpha: Array | float
    units: Array
    centre: Array | None = None
    kinks = None

    @property
    def curvature(self) -> Array | float:
        return self.alpha

    def smooth(self, weights: Array) -> tuple[float, Array]:
        offsets = weights if self.centre is None else weights - self.centre
        gradient = self._strength * offsets
        return float(np.vdot(gradient, offsets)) / 2, gradient

    def majorised(self, weights: Array) -> "L2":
        return self

    def shrink(
        self, weights: Array, rates: Array, n_steps: Array | int, features: Array
    ) -> Array:
        centre = 0 if self.centre is None else self.centre.take(features, axis=0)
        strength = self._strength.take(features, axis=0)
        return centre + (weights - centre) / (1 + rates * strength) ** n_steps

    @cached_property
    def _strength(self) -> Array:
        return self.alpha * self.units**2
