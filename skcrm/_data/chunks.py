"""Logs in Dask arrays, whose rows stay on the workers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from skcrm._base.extras import import_extra
from skcrm._base.typing import Array
from skcrm._data.indexing import count_rows


def is_chunked(array: Any) -> bool:
    """Tell whether `array` is a Dask array, without importing Dask."""
    return hasattr(array, "__dask_graph__") and hasattr(array, "chunks")


def refuse_lazy(values: Any, name: str) -> None:
    """Refuse a Dask collection where it would be pulled whole into this process."""
    if hasattr(values, "__dask_graph__"):
        remedy = "Compute it first."
        if not is_chunked(values):
            remedy = "Call its to_dask_array(lengths=True), or compute it first."
        raise ValueError(
            f"{name} is a Dask {type(values).__name__}, which would be pulled whole "
            f"into this process. {remedy}"
        )


def refuse_frames(**columns: Any) -> None:
    """Refuse the Dask collections that are not arrays."""
    for name, column in columns.items():
        if not is_chunked(column):
            refuse_lazy(column, name)


def align_chunks(arrays: Sequence[Any]) -> list[Any]:
    """Cut all arrays into whole rows, at the same places as the first Dask array.

    Entries that are None stay None.
    """
    da = import_extra("dask.array", "dask")
    lengths = next(array for array in arrays if is_chunked(array)).chunks[0]

    def align(array: Any) -> Any:
        if is_chunked(array):
            return array.rechunk((lengths, *array.shape[1:]))
        array = array.tocsr() if sparse.issparse(array) else np.asarray(array)
        chunks = (lengths, *array.shape[1:])
        # Sent to the workers once, not with every pass over the log.
        return da.from_array(array, chunks=chunks, asarray=False).persist()

    return [None if array is None else align(array) for array in arrays]


def count_chunked_rows(array: Any, name: str) -> int:
    """Return the number of rows, which a filtered Dask array does not know."""
    n_rows = count_rows(array)
    if np.isnan(n_rows):
        raise ValueError(
            f"{name} has chunks of unknown size. Call {name}.compute_chunk_sizes()."
        )
    return n_rows


def delay_chunks(function: Callable[..., Any], arrays: Sequence[Any]) -> list[Any]:
    """Return a delayed ``function(first_row, *chunks)`` for each chunk with rows."""
    dask = import_extra("dask", "dask")
    arrays = align_chunks(arrays)
    lengths = next(array for array in arrays if array is not None).chunks[0]
    # An optimised graph drops its futures, and the cluster then forgets their data.
    pieces = [
        [None] * len(lengths)
        if array is None
        else array.to_delayed(optimize_graph=False).ravel()
        for array in arrays
    ]
    first_rows = np.cumsum([0, *lengths[:-1]]).tolist()
    return [
        dask.delayed(function)(first_row, *chunks)
        for first_row, length, *chunks in zip(first_rows, lengths, *pieces, strict=True)
        if length
    ]


def map_chunks(function: Callable[[Any], Array], X: Any) -> Any:
    """Return the Dask array of ``function(chunk)``, which keeps a matrix's rows."""
    X = X.rechunk({1: -1})
    sample = function(np.zeros((1, X.shape[1])))
    return X.map_blocks(
        function,
        chunks=(X.chunks[0], *sample.shape[1:]),
        drop_axis=1 if sample.ndim == 1 else None,
        meta=sample[:0],
    )


def reduce_chunks(results: list[Any], merge: Callable[[Any, Any], Any]) -> Any:
    """Compute delayed results and merge them on the workers, in a fixed order."""
    dask = import_extra("dask", "dask")
    while len(results) > 1:
        pairs = zip(results[::2], results[1::2], strict=False)
        odd_one = results[-1:] if len(results) % 2 else []
        results = [dask.delayed(merge)(*pair) for pair in pairs] + odd_one
    return results[0].compute()
