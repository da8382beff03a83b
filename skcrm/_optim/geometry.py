"""The units of the coefficients, and the shape of the features' cloud."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.blocks import Blocks
from skcrm._optim.block import Block
from skcrm._optim.ranges import ColumnSummary, differ

# With more columns than this, their covariance costs more than it saves.
_MOST_WHITENED = 512
# Beside a column this many times as wide, another's variance is lost in rounding.
_MOST_UNEVEN = 1e5


class Geometry:
    """The units in which coefficients are penalised, and how the columns spread.

    Where a shift of the columns changes no policy, `centre` is their mean, else 0.
    `span` is their range, which in that second case reaches to 0. All else leaves
    out far outliers, beside which a column's other values would count for nothing.
    """

    def __init__(
        self, rows: Blocks, dtype: Any, *, centred: bool, scaled: bool
    ) -> None:
        self._rows = rows
        columns = ColumnSummary.of(rows)
        self.centred = centred
        self.density = columns.density
        low, high = self._reach(columns)
        self.span = high - low
        if not self.span.max(initial=0) < 1e150:
            raise ValueError(
                f"Column {self.span.argmax()} of X spans {self.span.max():.3g}, whose "
                "square overflows. Scale the features, with StandardScaler say."
            )
        self.varies = differ(low, high, dtype)
        bulk = columns.without_outliers(rows, dtype)
        self.centre = bulk.mean if centred else np.zeros_like(bulk.mean)
        self.low, self.high = self._reach(bulk)
        self._has_outliers = (self.high - self.low < self.span).any()
        self.units = np.where(self.varies & scaled, self.high - self.low, 1.0)

    def _reach(self, columns: ColumnSummary) -> tuple[Array, Array]:
        if self.centred:
            return columns.low, columns.high
        return np.minimum(columns.low, 0), np.maximum(columns.high, 0)

    def clip(self, block: Block) -> Block:
        """Return the rows with their outliers moved to `low` and `high`."""
        return _clip(self.low, self.high, block) if self._has_outliers else block

    def _reduce_bulk(self, function: Callable[[Block], Any]) -> Any:
        if self._has_outliers:
            function = partial(_on_clipped, function, self.low, self.high)
        return self._rows.reduce(function)

    def dense_centre(self, fit_intercept: bool) -> Array:
        """Return `centre` for the mostly filled columns, and 0 for the rest."""
        return np.where(fit_intercept & (self.density > 0.5), self.centre, 0)

    @cached_property
    def in_spreads(self) -> "Geometry":
        """The same geometry, with each column's spread as its unit.

        The spread is ``2·mean(d²) / mean(|d|)``, with d the distance from the centre.
        That is the range of a column with two values, however rare one is, but only
        2.5 standard deviations of a normal column, whose tails make most of its range.
        """
        distances, squares = self._deviations
        is_known = self.varies & (distances > 0) & (squares > 0)
        _ = self._covariance  # Computed once, for both.
        other = copy.copy(self)
        vars(other).pop("axes", None)
        other.units = np.divide(
            2 * squares, distances, self.units.copy(), where=is_known
        )
        return other

    @property
    def variances(self) -> Array:
        """The mean square of each centred column, in `units`."""
        return self._deviations[1] / self.units**2

    @cached_property
    def _deviations(self) -> Array:
        sums, mass = self._reduce_bulk(partial(_deviation_sums, self.centre))
        return np.maximum(sums / mass, 0)

    @cached_property
    def axes(self) -> tuple[Array, Array] | None:
        """The variances along the varying columns' principal axes, and those axes."""
        units = self.units[self.varies]
        widths = (self.high - self.low)[self.varies] / units
        if self._covariance is None or widths.max() > _MOST_UNEVEN * widths.min():
            return None
        variances, axes = np.linalg.eigh(self._covariance / np.outer(units, units))
        return np.maximum(variances, 1e-14 * variances[-1]), axes

    @cached_property
    def _covariance(self) -> Array | None:
        columns = np.flatnonzero(self.varies)
        if not 0 < len(columns) <= _MOST_WHITENED:
            return None
        spans = (self.high - self.low)[columns]
        # Beyond these spans, float32's squares would overflow or vanish.
        dtype = np.float32 if 1e-9 < spans.min() <= spans.max() < 1e9 else np.float64
        products, mass = self._reduce_bulk(
            partial(_products, self.centre, columns, dtype)
        )
        return products / mass


def _on_clipped(
    function: Callable[[Block], Any], low: Array, high: Array, block: Block
) -> Any:
    return function(_clip(low, high, block))


def _clip(low: Array, high: Array, block: Block) -> Block:
    X = block.features.copy()
    if block.is_sparse:
        X.data.clip(low[X.indices], high[X.indices], out=X.data)
    else:
        X.clip(low, high, out=X)
    return replace(block, features=X)


def _deviation_sums(centre: Array, block: Block) -> tuple[Array, float]:
    """Add up each column's distances from its centre, and their squares."""
    X, mass = block.features, block.entry_mass
    if not block.is_sparse:
        distances = X - centre
        first = mass @ np.abs(distances, out=distances)
        return np.array([first, mass @ np.square(distances, out=distances)]), mass.sum()
    weights = np.repeat(mass, np.diff(X.indptr))
    distances = np.abs(X.data - centre[X.indices])
    filled, *stored = (
        np.bincount(X.indices, weights * distances**k, X.shape[1]) for k in range(3)
    )
    of_zeros = (mass.sum() - filled) * np.array([np.abs(centre), centre**2])
    return stored + of_zeros, mass.sum()


def _products(
    centre: Array, columns: Array, least_dtype: Any, block: Block
) -> tuple[Array, float]:
    X, mass = block.features, block.entry_mass
    if len(columns) < X.shape[1]:
        X, centre = X[:, columns], centre[columns]
    if not block.is_sparse:
        weighted = X - centre.astype(np.promote_types(X.dtype, least_dtype))
        heaviest = mass.max()
        if mass.min() < heaviest:
            weighted *= np.sqrt(mass / heaviest).astype(weighted.dtype)[:, None]
        return heaviest * (weighted.T @ weighted).astype(np.float64), mass.sum()
    shift = np.outer(centre, mass @ X - centre * mass.sum() / 2)
    products = (X.T @ X.multiply(mass[:, None]).tocsr()).toarray()
    return products - shift - shift.T, mass.sum()
