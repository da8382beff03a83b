"""The mean negative log-likelihood of the actions."""

from dataclasses import dataclass

from skcrm._base.typing import Array
from skcrm._optim.block import Block


@dataclass
class Likelihood:
    """``−Σ mass·log h(a|x) / Σ mass``, where `mass` is that sum over all rows."""

    mass: float
    curvature: float = 0.1

    @property
    def fixed_slopes(self) -> float:
        return -1 / self.mass

    def forward(self, block: Block, scores: Array) -> tuple[float, Array]:
        log_likelihoods, gradient = block.space.log_likelihood(scores, block.codes)
        return (block.mass * log_likelihoods).sum(), gradient

    def total(self, sums: float) -> tuple[float, float]:
        return sums * self.fixed_slopes, self.fixed_slopes

    def backward(self, block: Block, memo: Array, slopes: float) -> Array:
        memo *= block.space.per_entry((slopes * block.mass).astype(memo.dtype))
        return memo
