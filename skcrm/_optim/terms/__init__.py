"""Data terms: functions of a few sums over rows, which depend on the scores.

A term has three steps. `forward` turns a block's scores into sums, and a memo.
`total` turns the sums of all blocks into the value, and its slopes in those sums.
`backward` turns the memo and the slopes into the gradient in the block's scores.
With the slopes held fixed, that gradient is a plain sum over rows, which is what lets
one term serve blocks, workers and mini-batches alike.
"""

from typing import Any, Protocol

from skcrm._base.typing import Array
from skcrm._optim.block import Block


class Term(Protocol):
    """The data's part of an objective."""

    @property
    def fixed_slopes(self) -> Any:
        """The slopes if they never change, so that one pass is enough; else None."""

    @property
    def curvature(self) -> Array | float:
        """A rough second derivative in one score, for preconditioning."""

    def forward(self, block: Block, scores: Array) -> tuple[Any, Any]:
        """Return the block's sums and a memo. It may overwrite `scores`."""

    def total(self, sums: Any) -> tuple[float, Any]:
        """Return the value and its slopes."""

    def backward(self, block: Block, memo: Any, slopes: Any) -> Array:
        """Return the gradient in the scores. It may overwrite `memo`."""
