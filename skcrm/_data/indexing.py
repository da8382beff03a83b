"""Counting and picking rows, whatever holds them."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse

from skcrm._base.typing import Array


def count_rows(X: Any) -> int:
    """Return the number of rows."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: Array) -> Any:
    """Return the rows at the given positions, in a container of the same kind."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    if sparse.issparse(X):
        return X.tocsr()[rows]
    if isinstance(X, list | tuple):
        return [X[row] for row in rows]
    return X[rows]


def index_of(values: Any) -> Array | None:
    """Return the row labels of a pandas object, or of feedback made from one."""
    if hasattr(values, "iloc") and not hasattr(values, "__dask_graph__"):
        return np.asarray(values.index)
    return getattr(values, "_row_labels", None)


def warn_if_misaligned(**columns: Any) -> Array | None:
    """Warn if two indexes hold the same labels in another order. Return the first."""
    found = [(name, index_of(values)) for name, values in columns.items()]
    indexes = [(name, index) for name, index in found if index is not None]
    for name, index in indexes[1:]:
        first, labels = indexes[0]
        if len(index) != len(labels) or np.array_equal(index, labels):
            continue
        if set(index.tolist()) == set(labels.tolist()):
            warnings.warn(
                f"The indexes of {first} and {name} hold the same labels in another "
                "order, but rows are matched by position. Align them with .loc or "
                "sort_index(), or pass arrays if their order is right.",
                stacklevel=4,
            )
            break
    return indexes[0][1] if indexes else None


def row_key(key: Any) -> slice | Array:
    """Return an index that picks rows and keeps the row axis."""
    # scikit-learn's splitters index with ``(rows, ...)``.
    if isinstance(key, tuple) and len(key) == 2 and key[1] is Ellipsis:
        key = key[0]
    if isinstance(key, slice):
        return key
    if not isinstance(key, tuple):
        rows = np.atleast_1d(key)
        if rows.size == 0:
            return rows.astype(np.intp)
        if rows.ndim == 1 and rows.dtype.kind in "biu":
            return rows
    raise IndexError(f"Index by rows: positions, a mask or a slice; got {key!r}.")
