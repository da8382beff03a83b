"""The squared error of a loss model that is linear in the scores."""

from dataclasses import dataclass

from skcrm._base.typing import Array
from skcrm._optim.block import Block


@dataclass
class SquaredError:
    """``Σ mass·(prediction − loss)² / (2 Σ mass)``.

    A row's prediction is the sum over its entries of ``values · scores``.
    """

    mass: float
    curvature: Array

    @property
    def fixed_slopes(self) -> float:
        return 0.5 / self.mass

    def forward(self, block: Block, scores: Array) -> tuple[float, Array]:
        scores *= block.values
        errors = block.space.row_sums(scores) - block.losses
        weighted = block.mass * errors
        return weighted @ errors, weighted

    def total(self, sums: float) -> tuple[float, float]:
        return sums * self.fixed_slopes, self.fixed_slopes

    def backward(self, block: Block, memo: Array, slopes: float) -> Array:
        factors = (2 * slopes * memo).astype(block.values.dtype, copy=False)
        return block.values * block.space.per_entry(factors)
