"""The two matrix products of a linear model: to the scores, and back to `coef`."""

import numpy as np

from skcrm._base.typing import Array
from skcrm._optim.block import Block

# Up to this many multiplications, OpenBLAS does not repack the operands.
_SMALL_PRODUCT = 10**6
_LEAST_TILE_ROWS = 256


def linear_scores(block: Block, coef: Array) -> Array:
    """Return a new array of scores, in the features' dtype."""
    X, coef = block.features, coef.astype(block.features.dtype, copy=False)
    scores = X @ coef[:-1] if block.is_sparse else _dense_product(X, coef[:-1])
    scores += coef[-1]
    return scores


def pull_back(block: Block, entries: Array) -> Array:
    """Carry a gradient in the scores back to `coef`, in float64."""
    entries = entries.astype(block.features.dtype, copy=False)
    if block.is_sparse:
        gradient = (block.transposed @ entries).astype(np.float64, copy=False)
    else:
        gradient = np.empty((block.features.shape[1] + 1, entries.shape[1]))
        # Up to twice as quick as the same product transposed.
        gradient[:-1] = (entries.T @ block.features).T
    gradient[-1] = np.ones(len(entries), dtype=entries.dtype) @ entries
    return gradient


def _dense_product(X: Array, weights: Array) -> Array:
    # Column-major scores make work along short rows several times quicker.
    scores = np.empty((weights.shape[1], len(X)), X.dtype)
    step = _SMALL_PRODUCT // max(weights.size, 1)
    if step < _LEAST_TILE_ROWS:
        step = max(len(X), 1)
    for first in range(0, len(X), step):
        tile = slice(first, first + step)
        np.matmul(weights.T, X[tile].T, out=scores[:, tile])
    return scores.T
