"""What a fit needs to know of the log as a whole: its size, and its losses."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.blocks import Blocks, Extremes
from skcrm._optim.block import Block


@dataclass
class LossSummary:
    """The losses' range, and their mean and standard deviation."""

    low: float
    high: float
    #: How far the mean lies below `high`, which no shift of the losses changes.
    mean_gain: float
    #: 1 if all losses are equal.
    scale: float

    @classmethod
    def of(cls, rows: Blocks) -> "LossSummary":
        """Summarise the losses of `rows`."""
        ends = rows.reduce(_loss_extremes)
        low, high = float(ends.low), float(ends.high)
        if low == high:
            return cls(low, high, 0.0, 1.0)
        if high - low == np.inf:
            raise ValueError("The range of the losses overflows. Scale them down.")
        mass, first, second = rows.reduce(partial(_gain_moments, high, high - low))
        mean = first / mass
        deviation = np.sqrt(max(second / mass - mean**2, np.finfo(float).eps))
        return cls(low, high, mean * (high - low), deviation * (high - low))

    def merge(self, other: "LossSummary", share: float) -> "LossSummary":
        """Return the summary of both, where `other` holds `share` of the rows."""
        low, high = min(self.low, other.low), max(self.high, other.high)
        if low == high:
            return self
        shares, parts = np.array([1 - share, share]), (self, other)
        gains = np.array([high - part.high + part.mean_gain for part in parts])
        scales = np.array([part.scale * (part.low < part.high) for part in parts])
        mean_gain = shares @ gains
        # The squares of very large or very small losses would leave float64's range.
        spreads = np.sqrt(shares) * np.hypot(scales, gains - mean_gain)
        return LossSummary(low, high, float(mean_gain), float(np.hypot(*spreads)))

    def restore(self, standardised: Array) -> Array:
        """Invert `standardise`."""
        return self.high - self.mean_gain + self.scale * standardised

    def standardise(self, losses: Array) -> Array:
        """Return the losses with mean 0 and standard deviation 1."""
        return (losses - self.high + self.mean_gain) / self.scale


def count_rows_and_mass(block: Block) -> tuple[float, float]:
    """Count the rows with their repeats, and the decisions they stand for."""
    n_rows = len(block) if block.repeats is None else block.repeats.sum()
    return float(n_rows), float(block.mass.sum())


def _loss_extremes(block: Block) -> Extremes:
    return Extremes.of(block.losses)


def _gain_moments(high: float, span: float, block: Block) -> Array:
    gains = (high - block.losses) / span
    weighted = block.mass * gains
    return np.array([block.mass.sum(), weighted.sum(), weighted @ gains])
