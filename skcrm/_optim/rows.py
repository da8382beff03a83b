"""All rows of a log, in memory or on Dask workers, behind one interface."""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from skcrm._base.extras import import_extra
from skcrm._data.chunks import reduce_chunks
from skcrm._optim.block import Block
from skcrm._optim.threads import thread_map

_MOST_TASKS = 16
# Below this many stored values, a thread costs more than it saves.
_LEAST_VALUES_A_TASK = 2**19
_MEMO_BYTES = 2**28


class LocalRows:
    """Rows in memory, or in a memory map."""

    def __init__(self, whole: Block) -> None:
        self.whole = whole

    def transform(self, function: Callable[[Block], Block]) -> "LocalRows":
        """Return the rows that `function` makes of these."""
        return LocalRows(function(self.whole))

    def reduce(self, function: Callable[[Block], Any]) -> Any:
        """Add up ``function(block)``, in an order that no thread count changes."""
        results = thread_map(lambda blocks: _total(map(function, blocks)), self._tasks)
        return _total(results)

    @functools.cached_property
    def keeps_memos(self) -> bool:
        """Whether an array as large as all the scores may stay between passes."""
        X = self.whole.features
        stored = X.data if self.whole.is_sparse else X
        room = (
            _MEMO_BYTES if _is_mapped(stored) else max(_MEMO_BYTES, stored.nbytes / 2)
        )
        return X.shape[0] * self.whole.space.n_columns * stored.itemsize <= room

    @functools.cached_property
    def _tasks(self) -> list[list[Block]]:
        blocks = self.whole.split()
        n_pairs = self.whole.features.size // (2 * _LEAST_VALUES_A_TASK)
        n_tasks = min(len(blocks), _MOST_TASKS, max(1, 2 * n_pairs))
        return [blocks[task::n_tasks] for task in range(n_tasks)]


class ChunkedRows:
    """Rows on Dask workers, as delayed blocks.

    A pass keeps no state on a worker, so Dask can redo whatever a lost one held.
    """

    keeps_memos = False

    def __init__(self, chunks: list[Any]) -> None:
        self.chunks = chunks

    def transform(self, function: Callable[[Block], Block]) -> "ChunkedRows":
        """Return the rows that `function` makes of these."""
        return ChunkedRows(self._delay(operator.call, function))

    def reduce(self, function: Callable[[Block], Any]) -> Any:
        """Add up ``function(block)`` on the workers."""
        return reduce_chunks(self._delay(_reduce_chunk, function), add)

    def _delay(self, apply: Callable[..., Any], function: Any) -> list[Any]:
        delayed = import_extra("dask", "dask").delayed
        # As a node of its own, it travels to each worker once a pass.
        shared = delayed(function, traverse=False)
        return [delayed(apply)(shared, chunk) for chunk in self.chunks]


Rows: TypeAlias = LocalRows | ChunkedRows


def add(total: Any, part: Any) -> Any:
    """Add two results, tuples item by item. None is the result of no rows."""
    if total is None or part is None:
        return part if total is None else total
    if isinstance(total, tuple):
        return tuple(map(add, total, part))
    return total + part


def _total(results: Any) -> Any:
    return functools.reduce(add, results, None)


def _reduce_chunk(function: Callable[[Block], Any], chunk: Block) -> Any:
    return _total(map(function, chunk.split()))


def _is_mapped(array: Any) -> bool:
    return isinstance(array, np.ndarray) and (
        isinstance(array, np.memmap) or _is_mapped(array.base)
    )
