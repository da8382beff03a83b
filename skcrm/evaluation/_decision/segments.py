"""A column's values as segments of the rows."""

from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.checks import check_same_length
from skcrm._data.encoding.table_columns import Column

MAX_SEGMENTS = 100
_N_RANGES = 5


def read_segments(
    segments: Any, X: Any, n_rows: int
) -> tuple[str | None, dict[Any, Array]]:
    """Return the column's name, and a mask for each value. Gaps are None."""
    if segments is None:
        return None, {}
    if np.isscalar(segments):
        segments = _pick(X, segments)
    name = getattr(segments, "name", None)
    cells = np.asarray(segments, dtype=object if isinstance(segments, list) else None)
    if cells.ndim != 1:
        raise ValueError(
            "segments must name a column of X, or hold one value per row; got the "
            f"shape {cells.shape}."
        )
    check_same_length(feedback=n_rows, segments=len(cells))
    return None if name is None else str(name), _masks(Column(cells))


def _pick(X: Any, column: Any) -> Any:
    if column in list(getattr(X, "columns", [])):
        return X[column]
    if isinstance(X, np.ndarray) and isinstance(column, int):
        return X[:, column]
    raise ValueError(
        f"X has no column {column!r} to take segments from. Name one that it has, or "
        "pass a value for each row."
    )


def _masks(column: Column) -> dict[Any, Array]:
    labels = column.labels()
    is_gap = np.equal(labels, np.array(None))
    rows = np.flatnonzero(~is_gap)
    distinct, firsts = np.unique(labels[rows], return_index=True)
    if len(distinct) <= MAX_SEGMENTS:
        firsts = rows[firsts]
        if not column.is_categorical:
            firsts = firsts[np.argsort(column.numbers()[firsts])]
        masks = {_key(column.cells[row]): labels == labels[row] for row in firsts}
    elif column.is_categorical:
        raise ValueError(
            f"The segments have {len(distinct):,} values, and at most {MAX_SEGMENTS} "
            "can be reported. Use a coarser column."
        )
    else:
        masks = _ranges(column)
    return masks | {None: is_gap} if is_gap.any() else masks


def _ranges(column: Column) -> dict[Any, Array]:
    """Cut many numbers into ranges of about equally many rows."""
    numbers = column.numbers()
    cuts = np.nanquantile(numbers, np.arange(1, _N_RANGES) / _N_RANGES, method="lower")
    codes = np.where(np.isnan(numbers), -1, np.searchsorted(cuts, numbers))
    masks = {}
    for code in np.unique(codes[codes >= 0]):
        rows = np.flatnonzero(codes == code)
        low, high = column.cells[rows[[numbers[rows].argmin(), numbers[rows].argmax()]]]
        masks[f"{_shown(low)} to {_shown(high)}"] = codes == code
    return masks


def _key(cell: Any) -> Any:
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return cell.item() if isinstance(cell, np.number | np.bool_ | np.str_) else cell


def _shown(cell: Any) -> str:
    return f"{cell:.7g}" if isinstance(cell, float | np.floating) else str(cell)
