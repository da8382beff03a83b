"""All rows of a log, in memory or on Dask workers, behind one interface.

A *block* is any holder of rows with a `size` in stored values, and a `split()` into
views that are quick to work on.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from skcrm._base.extras import import_extra
from skcrm._base.threads import thread_map
from skcrm._data.chunks import reduce_chunks

_MOST_TASKS = 16
# Below this many stored values, a thread costs more than it saves.
_LEAST_VALUES_PER_TASK = 2**19


class LocalBlocks:
    """Rows in memory, or in a memory map."""

    def __init__(self, whole: Any) -> None:
        self.whole = whole

    def map(self, function: Callable[[Any], Any]) -> "LocalBlocks":
        """Return the rows that `function` makes of these."""
        return LocalBlocks(function(self.whole))

    def reduce(self, function: Callable[[Any], Any]) -> Any:
        """Add up ``function(block)``, in an order that no thread count changes."""
        results = thread_map(lambda blocks: _total(map(function, blocks)), self._tasks)
        return _total(results)

    @functools.cached_property
    def _tasks(self) -> list[list[Any]]:
        blocks = self.whole.split()
        n_pairs = self.whole.size // (2 * _LEAST_VALUES_PER_TASK)
        n_tasks = min(len(blocks), _MOST_TASKS, max(1, 2 * n_pairs))
        return [blocks[task::n_tasks] for task in range(n_tasks)]


class DaskBlocks:
    """Rows on Dask workers, as delayed blocks.

    A pass keeps no state on a worker, so Dask can redo whatever a lost one held.
    """

    def __init__(self, chunks: list[Any]) -> None:
        self.chunks = chunks

    def map(self, function: Callable[[Any], Any]) -> "DaskBlocks":
        """Return the rows that `function` makes of these."""
        return DaskBlocks(self._delay(operator.call, function))

    def reduce(self, function: Callable[[Any], Any]) -> Any:
        """Add up ``function(block)`` on the workers. Only the results travel."""
        return reduce_chunks(self._delay(_reduce_chunk, function), add)

    def _delay(self, apply: Callable[..., Any], function: Any) -> list[Any]:
        delayed = import_extra("dask", "dask").delayed
        # As a node of its own, it travels to each worker once per pass.
        shared = delayed(function, traverse=False)
        return [delayed(apply)(shared, chunk) for chunk in self.chunks]


Blocks: TypeAlias = LocalBlocks | DaskBlocks


@dataclass
class Extremes:
    """The lowest and the highest values. Adding two gives those of their union."""

    low: Any
    high: Any

    @classmethod
    def of(cls, values: Any, axis: int = 0) -> "Extremes":
        """Return the ends of `values` along an axis."""
        return cls(np.min(values, axis=axis), np.max(values, axis=axis))

    def __add__(self, other: "Extremes") -> "Extremes":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Extremes(low, high)


def add(total: Any, part: Any) -> Any:
    """Add two results, tuples item by item. None is the result of no rows."""
    if total is None or part is None:
        return part if total is None else total
    if isinstance(total, tuple):
        return tuple(map(add, total, part))
    return total + part


def _total(results: Any) -> Any:
    return functools.reduce(add, results, None)


def _reduce_chunk(function: Callable[[Any], Any], chunk: Any) -> Any:
    return _total(map(function, chunk.split()))
