"""A column by which to report results, which need not be a feature."""

from typing import Any

from skcrm.io._log.log import Log
from skcrm.io._table import cells as _cells
from skcrm.io._table.arrow import pd


def read_segment_column(log: Log, name: str) -> Any:
    """Return a Series with each decision's value: numbers if all are, or else text."""
    if log.cells is None:
        raise ValueError("Only a table has columns to report by. Leave --by out.")
    cells, _ = log.cells.first(name)
    numbers = _cells.read_numbers(cells, log.recipe.get("decimal") or ".")
    if numbers.is_bad.any() or name in log.recipe["categories"]:
        return pd.Series(cells.to_pylist(), dtype=object, name=name)
    return pd.Series(numbers.values, name=name)
