"""What a fit needs to know of the log as a whole: ranges, means and spreads."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._training.block import Block
from skcrm._training.rows import Rows

# With more columns than this, their covariance costs more than it saves.
_MOST_WHITENED = 512
_FOLD = 16


@dataclass
class Extremes:
    """The lowest and the highest values. Adding two gives those of their union."""

    low: Any
    high: Any

    def __add__(self, other: "Extremes") -> "Extremes":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Extremes(low, high)


@dataclass
class LossSummary:
    """The losses' range, and their mean and standard deviation."""

    low: float
    high: float
    #: How far the mean lies below `high`, which no shift of the losses changes.
    mean_gain: float
    #: 1 if all losses are equal.
    scale: float

    @classmethod
    def of(cls, rows: Rows) -> "LossSummary":
        """Summarise the losses of `rows`."""
        ends = rows.reduce(_loss_extremes)
        low, high = float(ends.low), float(ends.high)
        if low == high:
            return cls(low, high, 0.0, 1.0)
        if high - low == np.inf:
            raise ValueError("The range of the losses overflows. Scale them down.")
        mass, first, second = rows.reduce(partial(_gain_moments, high, high - low))
        mean = first / mass
        deviation = np.sqrt(max(second / mass - mean**2, np.finfo(float).eps))
        return cls(low, high, mean * (high - low), deviation * (high - low))

    def merge(self, other: "LossSummary", share: float) -> "LossSummary":
        """Return the summary of both, where `other` holds `share` of the rows."""
        low, high = min(self.low, other.low), max(self.high, other.high)
        if low == high:
            return self
        shares, parts = np.array([1 - share, share]), (self, other)
        gains = np.array([high - part.high + part.mean_gain for part in parts])
        scales = np.array([part.scale * (part.low < part.high) for part in parts])
        mean_gain = shares @ gains
        # The squares of very large or very small losses would leave float64's range.
        spreads = np.sqrt(shares) * np.hypot(scales, gains - mean_gain)
        return LossSummary(low, high, float(mean_gain), float(np.hypot(*spreads)))

    def restore(self, standardised: Array) -> Array:
        """Invert `standardise`."""
        return self.high - self.mean_gain + self.scale * standardised

    def standardise(self, losses: Array) -> Array:
        """Return the losses with mean 0 and standard deviation 1."""
        return (losses - self.high + self.mean_gain) / self.scale


@dataclass
class ColumnSummary:
    """The columns' ranges and means, and the share of rows where each is not zero."""

    low: Array
    high: Array
    mean: Array
    density: Array

    @classmethod
    def of(cls, rows: Rows) -> "ColumnSummary":
        """Summarise the features of `rows`."""
        ends, total, filled, mass = rows.reduce(_column_sums)
        return cls(ends.low, ends.high, total / mass, filled / mass)


class Geometry:
    """The units in which coefficients are penalised, and how the columns spread.

    Where a shift of the columns changes no policy, `centre` is their mean, else 0.
    `span` is their range, which then reaches to 0; columns of no span carry nothing.
    """

    def __init__(
        self, rows: Rows, columns: ColumnSummary, *, centred: bool, scaled: bool
    ) -> None:
        self._rows = rows
        self.centred = centred
        self.density = columns.density
        if centred:
            self.centre, self.low, self.high = columns.mean, columns.low, columns.high
        else:
            self.centre = np.zeros_like(columns.mean)
            self.low, self.high = (
                np.minimum(columns.low, 0),
                np.maximum(columns.high, 0),
            )
        self.span = self.high - self.low
        if not self.span.max(initial=0) < 1e150:
            raise ValueError(
                f"Column {self.span.argmax()} of X spans {self.span.max():.3g}, whose "
                "square overflows. Scale the features, with StandardScaler say."
            )
        self.varies = self.span > 1e-150
        self.units = np.where(self.varies & scaled, self.span, 1.0)

    def dense_centre(self, fit_intercept: bool) -> Array:
        """Return `centre` for the mostly filled columns, and 0 for the rest."""
        return np.where(fit_intercept & (self.density > 0.5), self.centre, 0)

    @cached_property
    def variances(self) -> Array:
        """The mean square of each centred column, in `units`."""
        squares, mass = self._rows.reduce(partial(_squares, self.centre))
        return np.maximum(squares / mass, 0) / self.units**2

    @cached_property
    def axes(self) -> tuple[Array, Array] | None:
        """The variances along the varying columns' principal axes, and those axes."""
        columns = np.flatnonzero(self.varies)
        if not 0 < len(columns) <= _MOST_WHITENED:
            return None
        spans = self.span[columns]
        # Beyond these spans, float32's squares would overflow or vanish.
        dtype = np.float32 if 1e-9 < spans.min() <= spans.max() < 1e9 else np.float64
        products, mass = self._rows.reduce(
            partial(_products, self.centre, columns, dtype)
        )
        units = self.units[columns]
        variances, axes = np.linalg.eigh(products / mass / np.outer(units, units))
        return np.maximum(variances, 1e-14 * variances[-1]), axes


def count_rows_and_mass(block: Block) -> tuple[float, float]:
    """Count the rows with their repeats, and the decisions they stand for."""
    n_rows = len(block) if block.repeats is None else block.repeats.sum()
    return float(n_rows), float(block.mass.sum())


def _loss_extremes(block: Block) -> Extremes:
    return Extremes(block.losses.min(), block.losses.max())


def _gain_moments(high: float, span: float, block: Block) -> Array:
    gains = (high - block.losses) / span
    weighted = block.mass * gains
    return np.array([block.mass.sum(), weighted.sum(), weighted @ gains])


def _entry_mass(block: Block) -> Array:
    return np.ascontiguousarray(block.space.per_entry(block.mass)[:, 0])


def _column_sums(block: Block) -> tuple[Extremes, Array, Array, float]:
    X, mass = block.features, _entry_mass(block)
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


def _squares(centre: Array, block: Block) -> tuple[Array, float]:
    X, mass = block.features, _entry_mass(block)
    if not block.is_sparse:
        return mass @ (X - centre) ** 2, mass.sum()
    weighted = np.repeat(mass, np.diff(X.indptr)) * X.data
    squares = np.bincount(X.indices, weighted * X.data, X.shape[1])
    return squares - 2 * centre * (mass @ X) + centre**2 * mass.sum(), mass.sum()


def _products(
    centre: Array, columns: Array, least_dtype: Any, block: Block
) -> tuple[Array, float]:
    X, mass = block.features, _entry_mass(block)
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
