"""A log reduced to a few numbers a row, in blocks that are here or on workers."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skcrm._base.extras import import_extra
from skcrm._base.typing import Array
from skcrm._data.chunks import reduce_chunks


@dataclass(frozen=True)
class Rows:
    """All that any estimate needs to know of some rows, for one policy."""

    #: ``h(a|x) / p``, not clipped.
    weights: Array
    losses: Array
    row_weight: Array | None = None
    #: The `sample_weight`: how often each row counts.
    repeats: Array | None = None
    #: ``E_h[δ̂(x,·)]`` and ``δ − δ̂(x,a)``, for the methods with a loss model.
    expected: Any = None
    residuals: Any = None
    first_row: int = 0

    def scaled(self, values: Array) -> Array:
        """Return `values` times the row weights."""
        return values if self.row_weight is None else values * self.row_weight

    def counted(self, values: Array) -> Array:
        """Return `values` times the repeats."""
        return values if self.repeats is None else values * self.repeats


def pseudo_row(
    weight: float, loss: float, row_weight: float, expected: float, modelled: float
) -> Rows:
    """Return one row that the log might have shown next."""
    w, losses, r, model = np.array([[weight], [loss], [row_weight], [expected]], float)
    return Rows(w, losses, r, expected=model, residuals=losses - modelled)


@dataclass(frozen=True)
class Blocks:
    """The blocks of a log: the values themselves, or Dask's handles on them."""

    parts: list[Any]
    is_remote: bool = False

    def map(self, function: Callable[[Any], Any]) -> "Blocks":
        """Apply `function` to each block, where the block is."""
        if self.is_remote:
            function = import_extra("dask", "dask").delayed(function)
        return Blocks([function(part) for part in self.parts], self.is_remote)

    def reduce(
        self,
        function: Callable[[Any], Any],
        merge: Callable[[Any, Any], Any] = operator.add,
    ) -> Any:
        """Return the merged results of `function`. Only those results travel."""
        if self.is_remote:
            return reduce_chunks(self.map(function).parts, merge)
        return functools.reduce(merge, map(function, self.parts))

    def of_policy(self, position: int) -> "Blocks":
        """Pick one policy's `Rows` from blocks that hold those of several."""
        return self.map(operator.itemgetter(position))
