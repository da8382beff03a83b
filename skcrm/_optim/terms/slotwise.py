"""The doubly robust risk of a ranker's slots, each taken as a decision of its own."""

from dataclasses import dataclass

import numpy as np

from skcrm._base.typing import Array
from skcrm._optim.block import Block
from skcrm._spaces.ranking.slot_chances import SlotChoices


@dataclass
class Slotwise:
    """The mean over slates of ``Σ_j discount_j · E_j[effect] + weight_j · residual_j``.

    Slot ``j`` chooses among the candidates that the block's codes leave to it, and
    ``E_j`` is the mean under that softmax. The weights are clipped at `M`.

    The two columns of the blocks' `values` are an offset to the scores, and the
    modelled effects. Their `losses` and `log_propensities` have a column for each slot,
    and the losses are residuals.
    """

    discounts: Array
    M: float
    mass: float
    curvature: float = 0.02

    @property
    def fixed_slopes(self) -> float:
        return 1 / self.mass

    def forward(self, block: Block, scores: Array) -> tuple[float, Array]:
        (offsets, effects), mass = block.values.T, block.mass[:, None]
        choices = SlotChoices(
            block.space.candidates, scores[:, 0] + offsets, block.codes
        )
        factors, means = mass * self.discounts, choices.means(effects)
        log_weights = choices.log_chances - block.log_propensities
        weighted = mass * np.exp(np.minimum(log_weights, np.log(self.M))) * block.losses
        gradient = choices.gradient(weighted * (log_weights < np.log(self.M)))
        gradient += effects * choices.mixed(factors) - choices.mixed(factors * means)
        return (factors * means + weighted).sum(), gradient

    def total(self, sums: float) -> tuple[float, float]:
        return sums * self.fixed_slopes, self.fixed_slopes

    def backward(self, block: Block, memo: Array, slopes: float) -> Array:
        return slopes * memo[:, None]
