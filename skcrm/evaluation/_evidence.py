"""One policy's estimate on one log, with all that an interval may ask for."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.blocks import Blocks, Extremes
from skcrm._risks import Risk
from skcrm._risks.grouped_moments import pooled_moments
from skcrm._risks.overlap import ENOUGH_ROWS
from skcrm._risks.rows import WeightedRows
from skcrm._risks.summary import Summary, summarise
from skcrm._spaces.reading import Caveat


@dataclass(frozen=True)
class Evidence:
    """The blocks, their sums under a method, and the range of the losses."""

    blocks: Blocks
    summary: Summary
    method: Risk
    moments: Array
    low: float
    high: float
    is_range_given: bool

    @classmethod
    def gather(
        cls, blocks: Blocks, summary: Summary, method: Risk, loss_range: Any
    ) -> "Evidence":
        """Settle the method's threshold and add up its terms."""
        low, high = summary.min_loss, summary.max_loss
        if loss_range is not None:
            if (caveat := caveat_of(blocks)) and caveat.rescales_losses:
                loss_range = min(low, loss_range[0]), max(high, loss_range[1])
            if low < loss_range[0] or high > loss_range[1]:
                raise ValueError(
                    f"The logged losses run from {low:g} to {high:g}, outside "
                    f"loss_range={loss_range}. Widen it; a click is a loss of -1."
                )
            low, high = map(float, loss_range)
        method = method.adapt(blocks, summary)
        moments = pooled_moments(blocks, method.centred_terms, summary.by_group)
        return cls(blocks, summary, method, moments, low, high, loss_range is not None)

    @property
    def estimate(self) -> tuple[float, float]:
        """The risk and its standard error."""
        return self.method.estimate(self.moments)

    @cached_property
    def caveat(self) -> Caveat | None:
        """What a result must say about the way in which the rows were weighed."""
        return caveat_of(self.blocks)

    def completed(self, loss: float, baseline_loss: float) -> "Evidence":
        """Return the evidence, were this the loss of the policy's unsupported share."""
        blocks = self.blocks.map(lambda rows: rows.completed(loss, baseline_loss))
        moments = pooled_moments(
            blocks, self.method.centred_terms, self.summary.by_group
        )
        return replace(self, blocks=blocks, summary=summarise(blocks), moments=moments)

    @cached_property
    def rows_per_observation(self) -> float:
        """How many rows count as one independent observation, as in Korn and Graubard.

        With groups, events come in bursts, and an imagined row must be as large.
        """
        if not self.summary.by_group:
            return 1.0
        (risk, error), summary = self.estimate, self.summary
        spread = (risk - self.low) * (self.high - risk)
        mean_size = summary.n_rows / (summary.n_groups or 1)
        if not spread > 0 < error:
            return mean_size
        return max(summary.effective_sample_size * error**2 / spread, 1.0)

    def with_cautious_range(self) -> "Evidence":
        """Move each end of the losses' range out by a step, if few rows reach it.

        A good policy's losses may lie beyond all that a poor logger has met. The
        step is the gap to the next logged loss, as in Robson and Whitlock's estimate
        of an endpoint. A given range is kept, and so is one of just two losses.
        """
        low, high = self.low, self.high
        if self.is_range_given:
            return self

        def near_the_ends(rows: WeightedRows) -> tuple[Array, Extremes]:
            gaps = np.array([rows.losses - low, high - rows.losses])
            is_end = gaps == 0
            gaps[is_end] = np.inf
            return rows.counted(is_end).sum(axis=1), Extremes.of(gaps, axis=1)

        counts, gaps = self.blocks.reduce(near_the_ends)
        is_open = (counts < ENOUGH_ROWS) & (gaps.low < high - low)
        below, above = np.where(is_open, gaps.low, 0).tolist()
        return replace(self, low=low - below, high=high + above)

    def extreme_rows(self, weight: float) -> list[WeightedRows]:
        """Return pseudo-rows of this weight, with the lowest and the highest loss."""
        model, size = self.summary.mean_loss, self.rows_per_observation
        return [
            WeightedRows.imagine(weight, loss, size * row_weight, model, model)
            for loss, row_weight in zip(
                (self.low, self.high), self.row_weights, strict=True
            )
        ]

    @cached_property
    def row_weights(self) -> list[float]:
        """The largest row weight that a low and a high loss may come with.

        Logs often keep every click and a few of the other rows. An imagined click
        with the others' row weight would then widen the interval for nothing.
        """
        largest, middle = self.summary.max_row_weight, (self.low + self.high) / 2
        if largest == 1:
            return [1.0, 1.0]

        def by_half(rows: WeightedRows) -> tuple[Array, Extremes]:
            halves = np.array([rows.losses <= middle, rows.losses > middle], float)
            return rows.counted(halves).sum(axis=1), Extremes.of(rows.scaled(halves), 1)

        counts, row_weights = self.blocks.reduce(by_half)
        return np.where(counts >= ENOUGH_ROWS, row_weights.high, largest).tolist()


def caveat_of(blocks: Blocks) -> Caveat | None:
    """Return the caveat, which all blocks share."""
    return blocks.reduce(lambda rows: [rows.caveat])[0]
