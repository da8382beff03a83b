"""Frames where only finite numbers will do, with errors that name the column."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from skcrm._data.encoding.table_columns import Column, split_columns

_REMEDY = (
    "Encode the table with make_table_encoder(), as the first step of a pipeline; for "
    "Candidates, inside a CandidateTransformer."
)


@contextmanager
def naming_columns(X: Any, name: str) -> Iterator[None]:
    """If `X` is a frame that fails to become floats, say which column is the cause."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if hasattr(X, "columns"):
            for label, column in zip(X.columns, split_columns(X), strict=True):
                if fault := _describe_fault(column):
                    message = f"Column {label!r} of {name} {fault}. {_REMEDY}"
                    raise ValueError(message) from error
        raise


def warn_of_categories(X: Any, name: str) -> None:
    """Warn that a frame's numbered categories are taken for quantities."""
    if not hasattr(X, "columns"):
        return
    pairs = zip(X.columns, X.dtypes, strict=True)
    if labels := [label for label, dtype in pairs if str(dtype) == "category"]:
        warnings.warn(
            f"The columns {labels} of {name} are categorical, but are used as numbers. "
            f"{_REMEDY} If they are quantities, convert them with astype(float).",
            stacklevel=4,
        )


def _describe_fault(column: Column) -> str | None:
    if column.cells.dtype.kind in "mM":
        return "holds times"
    try:
        is_gap = np.isnan(column.numbers())
    except ValueError as error:
        return f"holds text ({error})"
    if is_gap.any():
        return f"contains NaN or infinity, first in row {is_gap.argmax()}"
    try:
        column.cells.astype(np.float64)
    except TypeError:
        return "holds times"
    return None
