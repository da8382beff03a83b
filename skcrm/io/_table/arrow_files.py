"""Parquet, Feather and polars: typed columns, with nested ones made plain."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from skcrm._base.extras import import_extra
from skcrm._base.text_files import reporting_damage
from skcrm.io._table.arrow import pa, pc
from skcrm.io._table.sheet import Sheet, refuse_rare_keys

_PARQUET, _FEATHER = b"PAR1\x15", b"ARROW1\0"
#: How the files that `read_arrow_file` takes begin.
ARROW_STARTS = (_PARQUET, _FEATHER)


def read_arrow_file(stream: Any, name: str) -> Iterator[Sheet]:
    """Yield a file's batches, with columns such as ``user.age`` and ``vector.0``."""
    with reporting_damage(name):
        if stream.peek(8).startswith(_PARQUET):
            file = import_extra("pyarrow.parquet", "io").ParquetFile(stream)
            batches = file.iter_batches()
        else:
            file = pa.ipc.open_file(stream)
            batches = map(file.get_batch, range(file.num_record_batches))
        start = 0
        for batch in batches:
            sheet = from_arrow(batch, name, start)
            yield sheet.with_columns(_flatten(sheet.pairs(), "", name))
            start += len(batch)


def from_arrow(table: Any, name: str, start: int = 0) -> Sheet:
    """Return a table or a batch as a sheet, whose first row has the number `start`."""
    columns = [_simplify(column) for column in table.columns]
    names, places = table.column_names, start + np.arange(len(table))
    return Sheet(name, names, columns, places, fields=names)


def _simplify(column: Any) -> Any:
    # Few of Arrow's functions take the views that polars writes.
    is_view = pa.types.is_string_view(column.type)
    return column.cast(pa.large_string()) if is_view else column


def _flatten(pairs: Iterable[Any], prefix: str, name: str) -> Iterator[tuple[str, Any]]:
    for key, column in pairs:
        parts = _parts(column, name)
        if parts is None:
            yield f"{prefix}{key}", _simplify(column)
        else:
            yield from _flatten(parts, f"{prefix}{key}.", name)


def _parts(column: Any, name: str) -> Iterable[tuple[Any, Any]] | None:
    kind = column.type
    if pa.types.is_struct(kind):
        return zip((field.name for field in kind), column.flatten(), strict=True)
    if not pa.types.is_nested(kind):
        return None
    lists = column.cast(pa.list_(kind.field(0))) if pa.types.is_map(kind) else column
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    items, starts = pc.list_flatten(lists), np.cumsum(lengths) - lengths
    if pa.types.is_map(kind):
        keys = items.flatten()[0].unique()
        refuse_rare_keys(len(keys), lengths.max(initial=0), name)
        return ((key.as_py(), pc.map_lookup(column, key, "last")) for key in keys)
    return (
        (i, items.take(pa.array(starts + i, mask=lengths <= i)))
        for i in range(lengths.max(initial=0))
    )
