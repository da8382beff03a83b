"""Some rows of a log, encoded for training."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from skcrm._base.typing import Array, Matrix, Seed
from skcrm._data import Feedback
from skcrm._data.candidates import features_of
from skcrm._data.folds import context_folds
from skcrm._spaces import ActionSpace

# A block's scores stay in a core's own cache, and its features in the shared one.
# Smaller blocks lose more to the interpreter than they gain.
_BLOCK_SCORES = 2**17
_DENSE_BLOCK_BYTES = 2**23
_SPARSE_BLOCK_NONZEROS = 2**19
# Each block yields a gradient as large as coef, so it must do enough work for it.
_LEAST_NONZEROS_PER_COLUMN = 32


@dataclass(eq=False)
class Block:
    """Rows of a log, encoded for training. What is not needed may be None.

    `repeats` says how often each row counts. `values` are entries that a term needs
    beside the scores. `memo` carries work from one pass over the rows to the next.
    """

    features: Matrix
    #: An `ActionSpace`. A term may ask more of it than all kinds offer.
    space: Any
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
        features = features_of(X)
        if not isinstance(y, Feedback):
            return cls(features, space, space.encode(y), repeats=repeats)
        codes, chances = space.encode(y.actions), y.row_propensities
        logarithms = None if chances is None else np.log(chances)
        return cls(features, space, codes, y.losses, logarithms, y.row_weight, repeats)

    def __len__(self) -> int:
        return len(self.codes)

    def __sizeof__(self) -> int:
        # A Dask worker spills to disk only what it knows to be large.
        return (self.features.data if self.is_sparse else self.features).nbytes

    @property
    def size(self) -> int:
        """The number of stored features."""
        return self.features.size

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

    def folds(self, n_folds: int, groups: Any, seed: Seed) -> Array:
        """Return each row's fold. Identical contexts, or a group's rows, share one."""
        combine = self.space.row_sums
        return context_folds(
            self.features, n_folds, groups=groups, random_state=seed, combine=combine
        )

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
            most = max(2, self.features.nnz / (_LEAST_NONZEROS_PER_COLUMN * n_features))
        else:
            by_size = self.features.nbytes / _DENSE_BLOCK_BYTES
            most = n_entries / (2 * _LEAST_NONZEROS_PER_COLUMN)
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
    def transposed(self) -> Matrix:
        """A view of the sparse features, transposed, with one more row."""
        X = self.features
        # An empty row for the intercepts saves a copy of each gradient.
        shape = (X.shape[1] + 1, X.shape[0])
        return _view(sparse.csc_array, shape, X.data, X.indices, X.indptr)

    @cached_property
    def _weighty(self) -> Array:
        return np.flatnonzero(self.mass)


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
