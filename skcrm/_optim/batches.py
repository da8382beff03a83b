"""Mini-batches of an objective, for the stochastic solver."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._optim.block import Block
from skcrm._optim.objective import sums_and_gradient
from skcrm._optim.solvers.adagrad import Batch
from skcrm._optim.terms import Term


def mini_batches(
    term: Term,
    slopes: Any,
    whole: Block,
    *,
    n_rows: float,
    batch_size: int,
    always: Array,
    rng: np.random.RandomState,
) -> Iterator[Batch]:
    """Yield one epoch of batches, whose gradients average to the full one.

    `slopes` belong to sums over `n_rows` rows. A sparse batch touches only the
    features that it holds, and those in `always`.
    """
    n_batches = -(-len(whole) // batch_size)
    factor = n_batches * n_rows / len(whole)
    features = np.arange(whole.features.shape[1])
    scratch = np.empty(len(features), dtype=np.int32)
    for rows in np.array_split(rng.permutation(len(whole)), n_batches):
        batch = whole.take(np.sort(rows))
        if batch.is_sparse:
            features = _number_distinct(batch.features.indices, always, scratch)
            batch = batch.renumber(scratch, len(features))
        yield features, partial(_gradient, term, slopes, batch, factor)


def _number_distinct(indices: Array, always: Array, numbers: Array) -> Array:
    """Return the distinct indices without a sort; write their ranks to `numbers`."""
    indices = np.concatenate([indices, always])
    places = np.arange(len(indices), dtype=numbers.dtype)
    numbers[indices] = places
    distinct = indices[numbers.take(indices) == places]
    numbers[distinct] = places[: len(distinct)]
    return distinct


def _gradient(
    term: Term, slopes: Any, batch: Block, factor: float, coef: Array
) -> Array:
    return factor * sums_and_gradient(term, coef, slopes, batch)[1]
