"""Contexts as a pipeline receives them, turned into a matrix of finite numbers.

Nothing here looks at actions or losses, so it may see all folds at once.
"""

from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer

from skcrm._base.typing import Array, Matrix
from skcrm._data import Candidates

# Tree ensembles want dense input, so indicators stay dense up to this many columns.
_DENSE_COLUMNS = 500


def as_numbers(X: Any) -> Any:
    """Return `X` with categories as indicators, and missing values filled and marked.

    A vector of texts gives word counts, and one of dictionaries a column a key.
    """
    if isinstance(X, Candidates):
        return X.with_features(as_numbers(X.features))
    if sparse.issparse(X):
        return _fill_sparse(X.tocsr())
    if hasattr(X, "columns"):
        frame = getattr(X, "iloc", X)
        columns = [np.asarray(frame[:, j]) for j in range(X.shape[1])]
    else:
        table = np.array(X, dtype=object) if isinstance(X, list) else np.asarray(X)
        if table.ndim == 1 and isinstance(table[0], dict):
            return as_numbers(DictVectorizer().fit_transform(table))
        if table.ndim == 1 and all(isinstance(text, str) for text in table):
            words = CountVectorizer(token_pattern=r"\w+", dtype=np.float64)
            return words.fit_transform(table)
        table = table.reshape(len(table), -1)
        if table.dtype.kind == "f" and np.isfinite(table).all():
            return table
        columns = list(table.T)
    parts = [_encode(column) for column in columns]
    if not any(map(sparse.issparse, parts)):
        return np.hstack(parts)
    stacked = sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
    return stacked.toarray() if stacked.shape[1] <= _DENSE_COLUMNS else stacked


def _encode(column: Array) -> Matrix:
    if column.dtype.kind in "mM":
        return _fill(np.where(np.isnat(column), np.nan, column.astype(np.int64)))
    if column.dtype.kind in "biuf":
        return _fill(column.astype(np.float64))
    values = [_plain(value) for value in column.tolist()]
    if not any(isinstance(value, str) for value in values):
        return _fill(np.array(values, dtype=np.float64))
    known: dict[Any, int] = {}
    codes = [known.setdefault(value, len(known)) for value in values]
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _plain(value: Any) -> float | str | None:
    """Return a cell as a number, a category, or None if it is missing."""
    # pandas' markers are told by name, since pandas may not be installed.
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, Real):
        return None if np.isnan(float(value)) else float(value)
    return value.timestamp() if hasattr(value, "timestamp") else str(value)


def _fill(values: Array) -> Array:
    is_missing = ~np.isfinite(values)
    if not is_missing.any():
        return values[:, None]
    mean = 0.0 if is_missing.all() else values[~is_missing].mean()
    return np.column_stack([np.where(is_missing, mean, values), is_missing])


def _fill_sparse(X: Matrix) -> Matrix:
    is_missing = ~np.isfinite(X.data)
    if not is_missing.any():
        return X
    filled, marks = X.astype(np.float64), X.astype(np.float64)
    filled.data[is_missing] = 0
    marks.data[:] = is_missing
    marks.eliminate_zeros()
    return sparse.hstack([filled, marks[:, np.unique(marks.indices)]], format="csr")
