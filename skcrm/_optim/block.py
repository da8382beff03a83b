"""Some rows of a log, and the two matrix products that training needs of them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from skcrm._base.typing import Array, Matrix
from skcrm._data import Candidates, Feedback
from skcrm._spaces import ActionSpace

# A block's scores stay in a core's own cache, and its features in the shared one.
# Smaller blocks lose more to the interpreter than they gain.
_BLOCK_SCORES = 2**17
_DENSE_BLOCK_BYTES = 2**23
_SPARSE_BLOCK_NONZEROS = 2**19
# Each block yields a gradient as large as coef, so it must do enough work for it.
_LEAST_NONZEROS_A_COLUMN = 32
# Up to this many multiplications, OpenBLAS does not repack the operands.
_SMALL_PRODUCT = 10**6
_LEAST_TILE_ROWS = 256


@dataclass(eq=False)
class Block:
    """Rows of a log, encoded for training. What is not needed may be None.

    `repeats` says how often each row counts. `values` are entries that a term needs
    beside the scores. `memo` carries work from one pass over the rows to the next.
    """

    features: Matrix
    space: ActionSpace
    codes: Array
    losses: Any = None
    log_propensities: Any = None
    row_weight: Array | None = None
    repeats: Array | None = None
    values: Any = None
    memo: Any = field(default=None, init=False)

    @classmethod
    def of(
        cls, X: Any, y: Feedback | Array, space: ActionSpace, repeats: Array | None
    ) -> "Block":
        """Encode checked contexts with their feedback, or with true labels."""
        features = X.features if isinstance(X, Candidates) else X
        if not isinstance(y, Feedback):
            return cls(features, space, space.encode(y), repeats=repeats)
        codes, logarithms = space.encode(y.actions), np.log(y.propensities)
        return cls(features, space, codes, y.losses, logarithms, y.row_weight, repeats)

    def __len__(self) -> int:
        return len(self.codes)

    def __sizeof__(self) -> int:
        # A Dask worker spills to disk only what it knows to be large.
        return (self.features.data if self.is_sparse else self.features).nbytes

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.features)

    @cached_property
    def mass(self) -> Array:
        """How many decisions of the running system each row stands for."""
        if self.repeats is None or self.row_weight is None:
            given = self.row_weight if self.repeats is None else self.repeats
            return np.broadcast_to(1.0, len(self)) if given is None else given
        return self.repeats * self.row_weight

    @property
    def entry_mass(self) -> Array:
        """`mass` for each row of the features."""
        return np.ascontiguousarray(self.space.per_entry(self.mass)[:, 0])

    def scores(self, coef: Array) -> Array:
        """Return a new array of scores. `coef` has the features' dtype."""
        X, weights = self.features, coef[:-1]
        scores = X @ weights if self.is_sparse else _dense_product(X, weights)
        scores += coef[-1]
        return scores

    def pull_back(self, entries: Array) -> Array:
        """Carry a gradient in the scores back to `coef`, in float64."""
        entries = entries.astype(self.features.dtype, copy=False)
        if self.is_sparse:
            gradient = (self._transposed @ entries).astype(np.float64, copy=False)
        else:
            gradient = np.empty((self.features.shape[1] + 1, entries.shape[1]))
            # Up to twice as quick as the same product transposed.
            gradient[:-1] = (entries.T @ self.features).T
        gradient[-1] = np.ones(len(entries), dtype=entries.dtype) @ entries
        return gradient

    def take(self, rows: Array | slice) -> "Block":
        """Return some rows. A slice copies no features."""
        space, entries = self.space.take(rows)
        if self.is_sparse and isinstance(entries, slice):
            features = _sparse_rows(self.features, entries)
        else:
            features = self.features[entries]
        columns = (self.losses, self.log_propensities, self.row_weight, self.repeats)
        losses, logarithms, row_weight, repeats = (
            None if column is None else column[rows] for column in columns
        )
        codes = self.codes[rows]
        values = None if self.values is None else self.values[entries]
        if not self.is_sparse:  # The same memory order as the scores.
            codes = np.asfortranarray(codes)
            values = None if values is None else np.asfortranarray(values)
        return Block(
            features, space, codes, losses, logarithms, row_weight, repeats, values
        )

    def without_weightless(self) -> "Block":
        """Return a copy of the rows that have mass if they are few, else all rows."""
        if self.row_weight is None or not 0 < len(self._weighty) <= len(self) / 2:
            return self
        return self.take(self._weighty)

    def split(self) -> list["Block"]:
        """Cut into views of about equal size, each quick to work on."""
        if len(self) == 0:
            return []
        n_entries, n_features = self.features.shape
        by_scores = n_entries * self.space.n_columns / _BLOCK_SCORES
        if self.is_sparse:
            by_size = self.features.nnz / _SPARSE_BLOCK_NONZEROS
            most = max(2, self.features.nnz / (_LEAST_NONZEROS_A_COLUMN * n_features))
        else:
            by_size = self.features.nbytes / _DENSE_BLOCK_BYTES
            most = n_entries / (2 * _LEAST_NONZEROS_A_COLUMN)
        # Wide scores must be cut even so, or they would not fit in memory.
        wanted = max(min(max(by_size, by_scores), most), by_scores / 64)
        n_blocks = min(len(self), 1 if wanted < 1.5 else 2 * round(wanted / 2 + 0.25))
        edges = np.linspace(0, len(self), n_blocks + 1).astype(int)
        return [self.take(slice(*edges[i : i + 2])) for i in range(n_blocks)]

    def renumber(self, numbers: Array, n_features: int) -> "Block":
        """Give sparse column ``j`` the number ``numbers[j]``, sharing the values."""
        X = self.features
        indices = numbers[X.indices].astype(X.indices.dtype, copy=False)
        shape = (X.shape[0], n_features)
        features = _view(sparse.csr_array, shape, X.data, indices, X.indptr)
        return replace(self, features=features)

    @cached_property
    def _transposed(self) -> Matrix:
        X = self.features
        # An empty row for the intercepts saves a copy of each gradient.
        shape = (X.shape[1] + 1, X.shape[0])
        return _view(sparse.csc_array, shape, X.data, X.indices, X.indptr)

    @cached_property
    def _weighty(self) -> Array:
        return np.flatnonzero(self.mass)


def _dense_product(X: Array, weights: Array) -> Array:
    # Column-major scores make work along short rows several times quicker.
    scores = np.empty((weights.shape[1], len(X)), np.result_type(X, weights))
    step = _SMALL_PRODUCT // max(weights.size, 1)
    if step < _LEAST_TILE_ROWS:
        step = max(len(X), 1)
    for first in range(0, len(X), step):
        tile = slice(first, first + step)
        np.matmul(weights.T, X[tile].T, out=scores[:, tile])
    return scores.T


def _sparse_rows(X: Matrix, rows: slice) -> Matrix:
    pointers = X.indptr[rows.start : rows.stop + 1]
    stored = slice(pointers[0], pointers[-1])
    shape = (len(pointers) - 1, X.shape[1])
    data, indices = X.data[stored], X.indices[stored]
    return _view(sparse.csr_array, shape, data, indices, pointers - pointers[0])


def _view(kind: Any, shape: Any, data: Array, indices: Array, indptr: Array) -> Matrix:
    # SciPy's constructor, slicing and transposition all copy a view of a large array.
    matrix = kind(shape, dtype=data.dtype)
    matrix.data, matrix.indices, matrix.indptr = data, indices, indptr
    return matrix
