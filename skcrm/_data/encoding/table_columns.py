"""The columns of a frame or an array as numbers or labels, without importing pandas."""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from skcrm._base.typing import Array

_SECOND = np.timedelta64(1, "s")
_EPOCH = np.datetime64(0, "s")


class Column(NamedTuple):
    """A column's cells, and whether its type declares them to be categories."""

    cells: Array
    is_declared: bool = False

    @property
    def is_categorical(self) -> bool:
        """Whether it is declared so, or holds some text, or nothing at all."""
        if self.is_declared or self.cells.dtype.kind in "biufmM":
            return self.is_declared
        kinds = {type(_plain(cell)) for cell in _distinct(self.cells)[0]}
        return str in kinds or float not in kinds

    def numbers(self) -> Array:
        """Return floats, with times in seconds, and NaN where none is finite."""
        cells = self.cells
        if cells.dtype.kind in "mM":
            cells = (cells - _EPOCH if cells.dtype.kind == "M" else cells) / _SECOND
        elif cells.dtype.kind not in "biuf":
            cells = self.map(_plain)
        values = cells.astype(np.float64)
        values[np.isinf(values)] = np.nan
        return values

    def labels(self) -> Array:
        """Return strings, with None at gaps. 2, 2.0 and "2" are the same label."""
        return self.map(_label)

    def map(self, function: Callable[[Any], Any]) -> Array:
        """Apply a function to the cells, once for each distinct one."""
        distinct, codes = _distinct(self.cells)
        return np.array([function(cell) for cell in distinct], dtype=object)[codes]


def split_columns(X: Any, names: Any = None) -> list[Column]:
    """Return the columns of a 2-D array, or those of a frame that have these names."""
    if not hasattr(X, "columns"):
        return [Column(cells) for cells in X.T]
    frame = getattr(X, "iloc", X)
    positions: Any = range(X.shape[1])
    if names is not None:
        known = {name: position for position, name in enumerate(X.columns)}
        if absent := [name for name in names if name not in known]:
            raise ValueError(f"X lacks the columns {absent}, which it had in fit.")
        positions = [known[name] for name in names]
    series = (frame[:, position] for position in positions)
    return [Column(np.asarray(s), str(s.dtype) == "category") for s in series]


def _distinct(cells: Array) -> tuple[list[Any], Array]:
    if cells.dtype.kind in "biufmM":
        values, inverse = np.unique(cells, return_inverse=True)
        return list(values), inverse
    known: dict[Any, int] = {}
    try:
        codes = [known.setdefault(cell, len(known)) for cell in cells.tolist()]
    except TypeError as error:
        raise TypeError(
            f"Each cell of the argument must be a string or a number ({error}). Give "
            "the items of lists and dictionaries columns of their own."
        ) from None
    return list(known), np.array(codes, dtype=np.intp)


def _plain(cell: Any) -> float | str | None:
    """Return a cell as a number, as text, or as None if it is missing."""
    if isinstance(cell, str):
        return str(cell)
    # pandas' NA is told by name, since pandas may not be installed.
    if cell is None or type(cell).__name__ == "NAType" or cell != cell:
        return None
    if isinstance(cell, datetime):
        return (cell if cell.tzinfo else cell.replace(tzinfo=UTC)).timestamp()
    if isinstance(cell, date | np.datetime64):
        return float((np.datetime64(cell) - _EPOCH) / _SECOND)
    if isinstance(cell, timedelta | np.timedelta64):
        return float(np.timedelta64(cell) / _SECOND)
    return float(cell) if hasattr(cell, "__float__") else str(cell)


def _label(cell: Any) -> str | None:
    value = _plain(cell)
    if not isinstance(value, float):
        return value
    if isinstance(cell, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(cell)
