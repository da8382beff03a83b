"""The columns' means and ranges, with and without their outliers."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.blocks import Blocks, Extremes
from skcrm._optim.block import Block

_FOLD = 16
# Outliers lie this many mean deviations from the mean: 6.4 sigmas of a normal column.
_FAR = 8
# They are left out for as long as that cuts the range to less than this share.
_WORTH_TRIMMING = 0.7
# Columns that are filled less often are left alone: they are too many to make dense.
_LEAST_DENSITY = 0.25


@dataclass
class ColumnSummary:
    """The columns' ranges and means, and the share of rows where each is not zero."""

    low: Array
    high: Array
    mean: Array
    density: Array

    @classmethod
    def of(cls, rows: Blocks) -> "ColumnSummary":
        """Summarise the features of `rows`."""
        ends, total, filled, mass = rows.reduce(_column_sums)
        return cls(ends.low, ends.high, total / mass, filled / mass)

    def without_outliers(self, rows: Blocks, dtype: Any) -> "ColumnSummary":
        """Return the ranges and means, once far outliers are left out.

        A column keeps them unless they make up over half of its range, and so does
        one that would be constant without them, such as a rare indicator. Trimming
        is repeated, because a very far value hides nearer ones.
        """
        low, high, mean = self.low.copy(), self.high.copy(), self.mean.copy()
        is_open = (self.density > _LEAST_DENSITY) & differ(low, high, dtype)
        while (at := np.flatnonzero(is_open)).size:
            total, mass = rows.reduce(
                partial(_deviations, at, low[at], high[at], mean[at])
            )
            # Many zeros do not make the other values outliers.
            reach = _FAR * total / (mass * self.density[at])
            floor = np.maximum(low[at], mean[at] - reach)
            ceiling = np.minimum(high[at], mean[at] + reach)
            is_open[at] = cuts = ceiling - floor < _WORTH_TRIMMING * (high - low)[at]
            if not (at := at[cuts]).size:
                break
            ends, total, mass = rows.reduce(
                partial(_sums_within, at, floor[cuts], ceiling[cuts])
            )
            low[at], high[at] = ends.low, ends.high
            mean[at] = total / np.where(mass > 0, mass, 1)
            is_open[at] = differ(ends.low, ends.high, dtype)
        is_cut = differ(low, high, dtype) & (high - low < (self.high - self.low) / 2)
        trimmed, whole = (low, high, mean), (self.low, self.high, self.mean)
        low, high, mean = np.where(is_cut, trimmed, whole)
        return ColumnSummary(low, high, mean, self.density)


def differ(low: Array, high: Array, dtype: Any) -> Array:
    """Tell where a column's ends differ by more than the rounding of `dtype`."""
    rounding = 8 * np.finfo(dtype).eps * np.maximum(np.abs(low), np.abs(high))
    return high - low > np.maximum(rounding, 1e-150)


def _column_sums(block: Block) -> tuple[Extremes, Array, Array, float]:
    X, mass = block.features, block.entry_mass
    if not block.is_sparse:
        is_filled, total = X != 0, mass.sum()
        filled = np.full(X.shape[1], total) if is_filled.all() else mass @ is_filled
        # As a mean, the sum cannot overflow float32.
        mean = (mass / (total or 1)).astype(X.dtype) @ X
        return _dense_extremes(X), total * mean.astype(np.float64), filled, total
    # The view gives an unpickled array the dtype object that ufunc.at is quick with.
    data = X.data.astype(np.float64, copy=False).view(np.float64)
    indices = X.indices.astype(np.intp)
    is_full = np.bincount(indices, minlength=X.shape[1]) == X.shape[0]
    low, high = np.where(is_full, np.inf, 0), np.where(is_full, -np.inf, 0)
    np.minimum.at(low, indices, data)
    np.maximum.at(high, indices, data)
    filled = np.bincount(indices, np.repeat(mass, np.diff(X.indptr)), X.shape[1])
    return Extremes(low, high), mass @ X, filled, mass.sum()


def _dense_extremes(X: Array) -> Extremes:
    lows = highs = X
    if X.flags.c_contiguous and len(X) % _FOLD < len(X):
        # NumPy is slow along short rows, so several are first laid side by side.
        rest, folded = np.split(X, [len(X) % _FOLD])
        folded = folded.reshape(-1, _FOLD * X.shape[1])
        lows = np.vstack([rest, folded.min(axis=0).reshape(_FOLD, -1)])
        highs = np.vstack([rest, folded.max(axis=0).reshape(_FOLD, -1)])
    return Extremes(lows.min(axis=0).astype(float), highs.max(axis=0).astype(float))


def _deviations(
    columns: Array, low: Array, high: Array, mean: Array, block: Block
) -> tuple[Array, float]:
    X, mass = _dense_columns(block, columns), block.entry_mass
    # Halves cannot overflow float32 when they are subtracted, nor means when summed.
    halves = X.clip(low.astype(X.dtype), high.astype(X.dtype))
    halves /= 2
    halves -= (mean / 2).astype(X.dtype)
    total = mass.sum()
    means = (mass / (total or 1)).astype(X.dtype) @ np.abs(halves, out=halves)
    return 2 * total * means.astype(np.float64), total


def _sums_within(
    columns: Array, low: Array, high: Array, block: Block
) -> tuple[Extremes, Array, Array]:
    X, mass = _dense_columns(block, columns).astype(np.float64), block.entry_mass
    inside = (low <= X) & (high >= X)
    ends = Extremes(
        X.min(axis=0, where=inside, initial=np.inf),
        X.max(axis=0, where=inside, initial=-np.inf),
    )
    return ends, mass @ (X * inside), mass @ inside


def _dense_columns(block: Block, columns: Array) -> Array:
    X = block.features
    X = X if len(columns) == X.shape[1] else X[:, columns]
    return X.toarray() if block.is_sparse else X
