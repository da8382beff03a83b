"""A pessimistic IPS whose terms grow only logarithmically in the weight."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.blocks import Blocks
from skcrm._risks.base import Risk
from skcrm._risks.ratio import Terms, moments_of
from skcrm._risks.rows import WeightedRows
from skcrm._risks.summary import Summary


@dataclass(frozen=True)
class LogSmoothing(Risk):
    """``mean(−log(1 − η·w·δ) / η)``, of losses that are at most 0.

    Sakhi, Aouali, Alquier and Chopin (2024), "Logarithmic Smoothing for Pessimistic
    Off-Policy Evaluation, Selection and Learning".
    """

    name = "log_smoothing"
    setting = "eta"

    #: What is taken off the losses, to make them at most 0.
    shift: float = 0.0

    def terms(self, rows: WeightedRows) -> Terms:
        # Only an imagined row can lie above the shift, where the formula is undefined.
        losses, eta = np.minimum(rows.losses - self.shift, 0), self.threshold
        smoothed = -np.log1p(-eta * rows.weights * losses) / eta
        return rows.mean_terms(self.shift + smoothed)

    def bias(self, max_weight: float) -> str:
        return f"log smoothing with eta={self.threshold:.3g}, which is pessimistic"

    @property
    def notes(self) -> list[str]:
        note = f"The losses were smoothed after subtracting {self.shift:g}."
        return [note] if self.shift else []

    def adapt(self, blocks: Blocks, summary: Summary) -> Self:
        risk = replace(super().adapt(blocks, summary), shift=max(summary.max_loss, 0.0))
        return replace(risk, threshold=self.threshold or risk._best_eta(blocks))

    def _best_eta(self, blocks: Blocks) -> float:
        """Minimise the slack of the 95% bound, ``η·mean((wδ)²)/2 + log(20)/(ηn)``."""

        def moments(rows: WeightedRows) -> Array:
            terms = rows.mean_terms(rows.weights * (rows.losses - self.shift))
            return moments_of(terms, rows.repeats)

        _, mass, squares, *_ = blocks.reduce(moments)
        squares /= (mass / self.n_rows) ** 2
        # If every term is 0, all values of eta give the same estimate.
        return float(np.sqrt(2 * np.log(20) / squares)) if squares else 1.0
