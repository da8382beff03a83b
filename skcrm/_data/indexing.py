"""Counting and picking rows, whatever holds them."""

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
