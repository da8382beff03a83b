"""A ranker's scores: linear in a candidate's features, plus the mean of forests."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skcrm._base.threads import thread_map
from skcrm._base.typing import Array, Matrix
from skcrm._spaces.ranking.slates import Slates

_ROWS_AT_ONCE = 2**14


class Scorer(NamedTuple):
    """``features @ coef + forest_weight · mean(forests(features[:, columns]))``."""

    coef: Array
    forests: list[Any]
    forest_weight: float
    columns: Array

    def __call__(self, features: Matrix) -> Array:
        scores = linear(features, self.coef)
        for forest in self.forests:
            share = self.forest_weight / len(self.forests)
            scores += share * forest_predictions(forest, features, self.columns)
        return scores


def linear(features: Matrix, coef: Array) -> Array:
    """Return ``features @ coef`` in float64, without a copy of the features."""
    return (features @ coef.astype(features.dtype)).astype(np.float64)


def forest_inputs(features: Matrix, columns: Array) -> Array:
    """Return some columns as the dense float32 that trees work in."""
    table = features[:, columns]
    largest = np.finfo(np.float32).max / 2**16
    table = table.toarray() if sparse.issparse(table) else table
    return table.clip(-largest, largest).astype(np.float32, copy=False)


def forest_predictions(forest: Any, features: Matrix, columns: Array) -> Array:
    """Predict a few rows at a time, which bounds the memory of their dense copy."""

    def predict(first: int) -> Array:
        rows = features[first : first + _ROWS_AT_ONCE]
        return forest.predict(forest_inputs(rows, columns))

    firsts = range(0, features.shape[0], _ROWS_AT_ONCE)
    return np.concatenate(list(thread_map(predict, firsts)))


def spread(space: Slates, scores: Array) -> float:
    """Return the standard deviation of the scores within a typical row, or else 1."""
    squares = space.row_sums(space.centred(scores)[:, None] ** 2)
    varying = (squares / space.candidates.counts)[squares > 1e-24 * squares.max()]
    return float(np.sqrt(np.median(varying))) if len(varying) else 1.0
