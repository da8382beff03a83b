"""A table's columns as a tree reads them: numbers in their own units, or labels."""

from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
from scipy import sparse

from skcrm._base.typing import Array
from skcrm._data.encoding.table_columns import Column, split_columns
from skcrm._learners.tree.nodes import Node, splits

#: A sparse matrix offers this many of its columns, those with the most entries.
MAX_SPARSE_COLUMNS = 1000
_SECONDS_PER_DAY = 86_400


def usable_columns(X: Any) -> list[int]:
    """Return the positions of the columns that a tree may split."""
    if not sparse.issparse(X):
        return list(range(X.shape[1]))
    entries = np.bincount(X.indices, minlength=X.shape[1])
    return sorted(np.argsort(-entries, kind="stable")[:MAX_SPARSE_COLUMNS].tolist())


def pick_columns(X: Any, positions: Iterable[int]) -> Iterator[Column]:
    """Yield some columns of a frame, an array or a CSR matrix."""
    positions = list(positions)
    if sparse.issparse(X):
        picked = X[:, positions].tocsc()
        return (Column(picked[:, [j]].toarray()[:, 0]) for j in range(len(positions)))
    return iter(split_columns(getattr(X, "iloc", X)[:, positions]))


def kind_of(column: Column) -> str:
    """Tell "category", "boolean", "time" or "number"."""
    if column.is_categorical:
        return "category"
    cells = column.cells
    first = cells[np.isnan(column.numbers()).argmin()]
    if isinstance(first, bool | np.bool_):
        return "boolean"
    return "time" if isinstance(first, date | np.datetime64) else "number"


def values_of(column: Column, kind: str) -> Array:
    """Return labels or numbers. Times count in days, so a round one is a midnight."""
    if kind == "category":
        return column.labels()
    if column.cells.dtype.kind == "f":  # Infinity is no gap in SQL.
        return column.cells.astype(np.float64)
    return column.numbers() / (_SECONDS_PER_DAY if kind == "time" else 1)


def read_split_columns(tree: Node, X: Any, names: list[str]) -> dict[int, Array]:
    """Return the values of the columns that a tree reads, by their position."""
    kinds = {split["column"]: split["kind"] for split in splits(tree)}
    found = {}
    for position, column in zip(kinds, pick_columns(X, kinds), strict=True):
        try:
            found[position] = values_of(column, kinds[position])
        except ValueError as error:
            raise ValueError(
                f"Column {names[position]!r} held numbers in fit, but now holds text "
                f"({error}). Correct the cell, or leave it empty."
            ) from None
    return found


def as_time(days: float) -> str:
    """Return one of a time column's values as text, in UTC."""
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(days=days)
    return moment.replace(tzinfo=None).isoformat(sep=" ")


def add_cells(split: Node, X: Any) -> None:
    """Add the categories as the table holds them, since SQL tells 2 from '2'."""
    (column,) = pick_columns(X, [split["column"]])
    cells = dict(zip(column.labels().tolist(), column.cells.tolist(), strict=True))
    split["cells"] = [_as_literal(cells[label], label) for label in split["values"]]


def _as_literal(cell: Any, label: str) -> Any:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, float) and cell.is_integer():  # As integers beside gaps are.
        return int(cell)
    return cell if isinstance(cell, int | float) else label
