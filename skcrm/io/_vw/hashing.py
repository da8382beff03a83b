"""From names to columns. Saved models rely on these rules: they never change."""

from array import array
from collections.abc import Iterable
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from scipy import sparse
from sklearn.utils import murmurhash3_32

from skcrm._base.typing import Array, Matrix
from skcrm.io._faults import LineError, show

#: The int32 columns and the float64 values of one line's features.
Features: TypeAlias = tuple[Array | array, Array | array]

#: Vowpal Wabbit's own range. Within it, products cannot overflow.
MAX_VALUE = float(np.finfo(np.float32).max)


def hash_features(named: Iterable[tuple[bytes, bytes, float]], n_bits: int) -> Features:
    """Return the features with these namespaces, names and values.

    The column is `FeatureHasher`'s, with the hash of the namespace as the seed. For
    no namespace that seed is 0, as in `FeatureHasher` itself.
    """
    columns, values = array("i"), array("d")
    mask = (1 << n_bits) - 1
    for namespace, name, value in named:
        if not abs(value) <= MAX_VALUE:
            raise LineError(
                "bad feature",
                f"{show(name)} is {value}, but must be a finite number below 3.4e38 "
                "in size. Leave out a feature whose value is missing.",
            )
        columns.append(_hash(namespace, name) & mask)
        values.append(value)
    return columns, values


@lru_cache(maxsize=2**14)
def _hash(namespace: bytes, name: bytes) -> int:
    return abs(murmurhash3_32(name, seed=murmurhash3_32(namespace, positive=True)))


class Stack:
    """Lines of features, gathered compactly into a sparse matrix."""

    def __init__(self) -> None:
        self.columns = bytearray()
        self.values = bytearray()
        self.sizes = array("q", [0])

    def append(self, features: Features) -> None:
        """Add a line."""
        columns, values = features
        self.columns += columns.tobytes()
        self.values += values.tobytes()
        self.sizes.append(len(values))

    def to_matrix(self, n_bits: int) -> Matrix:
        """Return the lines as rows, in which repeats add up and zeros vanish."""
        values = np.frombuffer(self.values, dtype=np.float64)
        columns = np.frombuffer(self.columns, dtype=np.int32)
        return _tidy(_compressed_rows(values, columns, np.cumsum(self.sizes), n_bits))


def join(shared: Matrix, own: Matrix, counts: Array, cross: bool) -> Matrix:
    """Give each candidate its row's shared features, and their products if asked."""
    rows = np.repeat(np.arange(len(counts)), counts)
    sizes = (np.diff(shared.indptr)[rows] + 1.0) * (np.diff(own.indptr) + 1)
    # In blocks, because the products pass through several arrays of their size.
    starts = np.flatnonzero(np.diff(sizes.cumsum() // 2**20, prepend=-1))
    blocks = []
    for start, end in zip(starts, [*starts[1:], len(rows)], strict=True):
        left, right = shared[rows[start:end]], own[start:end]
        blocks.append(left + right + _products(left, right) if cross else left + right)
    return sparse.vstack(blocks, format="csr")


def _products(left: Matrix, right: Matrix) -> Matrix:
    n_bits = int(left.shape[1]).bit_length() - 1
    n_left, n_right = np.diff(left.indptr), np.diff(right.indptr)
    partners = right[np.repeat(np.arange(len(n_left)), n_left)]
    repeats = np.diff(partners.indptr)
    pairs = np.repeat(left.indices.astype(np.uint64) + np.uint64(1), repeats)
    pairs = (pairs << np.uint64(32)) | partners.indices.astype(np.uint64)
    columns = (_mix(pairs) >> np.uint64(64 - n_bits)).astype(np.int32)
    values = np.repeat(left.data, repeats) * partners.data
    ends = np.concatenate([[0], np.cumsum(n_left.astype(np.int64) * n_right)])
    return _tidy(_compressed_rows(values, columns, ends, n_bits))


def _mix(keys: Array) -> Array:
    """Scramble 64-bit keys with the multiplications of SplitMix64."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)


def _compressed_rows(values: Array, columns: Array, ends: Array, n_bits: int) -> Matrix:
    # With 64-bit ends, SciPy would widen the columns too.
    ends = ends.astype(np.int32) if ends[-1] < 2**31 else ends
    return sparse.csr_array((values, columns, ends), (len(ends) - 1, 1 << n_bits))


def _tidy(matrix: Matrix) -> Matrix:
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
