"""Arrow's lists, records and maps as plain columns, named as those of nested JSON."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from skcrm.io._table.arrow import pa, pc
from skcrm.io._table.sheet import Sheet


def flatten_columns(sheet: Sheet) -> Sheet:
    """Return a sheet with columns such as ``user.age`` and ``vector.0``."""
    pairs = list(_flatten(zip(sheet.names, sheet.columns, strict=True), ""))
    return replace(sheet, names=[p[0] for p in pairs], columns=[p[1] for p in pairs])


def _flatten(pairs: Iterable[Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, column in pairs:
        parts = _parts(column)
        if parts is None:
            yield f"{prefix}{key}", column
        else:
            yield from _flatten(parts, f"{prefix}{key}.")


def _parts(column: Any) -> Iterable[tuple[Any, Any]] | None:
    kind = column.type
    if pa.types.is_struct(kind):
        return zip((field.name for field in kind), column.flatten(), strict=True)
    if pa.types.is_map(kind):
        entries = column.cast(pa.list_(kind.field(0)))
        keys = pc.list_flatten(entries).flatten()[0].unique()
        return ((key.as_py(), pc.map_lookup(column, key, "last")) for key in keys)
    if not pa.types.is_nested(kind):
        return None
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    items, starts = pc.list_flatten(column), np.cumsum(lengths) - lengths
    return (
        (i, items.take(pa.array(starts + i, mask=lengths <= i)))
        for i in range(lengths.max(initial=0))
    )
