"""Folds that keep identical contexts, or given groups, together."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from skcrm._base.typing import Array, Matrix, Seed
from skcrm._data.checks import check_same_length

# A context with more than this share of the rows, and more than this many, is a
# category that the future will bring again, not one case logged several times.
_COMMON_SHARE = 0.01
_COMMON_ROWS = 20
_HASHED_AT_ONCE = 2**18

#: The positions of training rows and of test rows.
Split: TypeAlias = tuple[Array, Array]
Splits: TypeAlias = list[Split]


def context_folds(
    X: Matrix,
    n_folds: int,
    *,
    groups: Any = None,
    random_state: Seed = None,
    combine: Callable[[Array], Array] = np.ravel,
) -> Array:
    """Return a fold number for each row of a log with the numeric features `X`.

    `combine` adds up a column over the rows of `X` that make one row of the log.
    Rows with identical contexts share a fold, or rows of one group if `groups` is
    given. Common contexts are spread over the folds instead, as are all rows if there
    are fewer contexts than folds. With fewer rows than folds, some folds stay empty.
    """
    rng = check_random_state(random_state)
    hashes = combine(hash_rows(X)[:, None])
    if groups is None:
        units = _contexts(hashes, n_folds)
    else:
        units = _groups(groups, len(hashes), n_folds)
    sizes = np.bincount(units)
    # Dealt out from the largest down, so that the folds are about equally large.
    order = rng.permutation(len(sizes))
    order = order[np.argsort(-sizes[order], kind="stable")]
    return (np.argsort(order) % n_folds)[units]


def splits_of(folds: Array) -> Splits:
    """Return the splits that hold out each fold in turn."""
    masks = (folds == fold for fold in np.unique(folds))
    return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]


def held_out_rows(splits: Splits) -> Array:
    """Return the rows that some split holds out."""
    return np.unique(np.concatenate([test for _, test in splits]))


def _contexts(hashes: Array, n_folds: int) -> Array:
    _, units, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    is_common = sizes > max(_COMMON_SHARE * len(hashes), _COMMON_ROWS)
    is_spread = is_common[units] | (len(sizes) < n_folds)
    units[is_spread] = len(sizes) + np.arange(is_spread.sum())
    return np.unique(units, return_inverse=True)[1]


def _groups(groups: Any, n_rows: int, n_folds: int) -> Array:
    groups = np.asarray(groups).ravel()
    check_same_length(X=n_rows, groups=len(groups))
    names, units = np.unique(
        groups.astype(str) if groups.dtype == object else groups, return_inverse=True
    )
    if len(names) < n_folds:
        raise ValueError(
            f"In the rows being fitted, groups has {len(names)} distinct values, too "
            f"few for {n_folds} folds. Use finer groups or, where cv sets their "
            "number, fewer folds."
        )
    return units


def hash_rows(X: Matrix) -> Array:
    """Hash rows in integer arithmetic, to which zeros add nothing.

    Dense and sparse rows thus agree, and no rounding tells equal rows apart.
    """
    X = X.tocsr() if sparse.issparse(X) else np.asarray(X)
    keys = _scramble(np.arange(1, X.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    step = max(1, _HASHED_AT_ONCE * X.shape[0] // max(X.size, 1))
    hashes = []
    for first in range(0, X.shape[0], step):
        part = X[first : first + step]
        if sparse.issparse(part):
            totals = np.cumsum(_hash_values(part.data) * keys[part.indices])
            hashes.append(np.diff(np.insert(totals, 0, 0)[part.indptr]))
        else:
            hashes.append(_hash_values(part) @ keys)
    return _scramble(np.concatenate(hashes))


def _hash_values(values: Array) -> Array:
    # In float32, so that both precisions get the same folds. Adding 0 makes −0.0 0.0.
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32) + np.float32(0)
    return _scramble(rounded.view(np.uint32).astype(np.uint64))


def _scramble(bits: Array) -> Array:
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return bits
