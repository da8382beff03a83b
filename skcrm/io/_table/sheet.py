"""Rows of a table whose cells are not yet read, and where each came from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from skcrm._base.typing import Array
from skcrm.io._faults import show
from skcrm.io._table.arrow import pa


@dataclass
class Sheet:
    """Named columns. `places` are the rows' lines in a text file, else numbers."""

    source: str
    names: list[str]
    columns: Sequence[Any]
    places: Array
    is_text: bool = False
    separator: str | None = None
    #: The columns that hold JSON's own fractions, whose mark is always a point.
    pointed: set[str] = field(default_factory=set)
    #: A pandas frame's index. Its columns are Series; all others are Arrow arrays.
    index: Any = None

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: slice) -> "Sheet":
        return replace(
            self,
            columns=[getattr(column, "iloc", column)[rows] for column in self.columns],
            places=self.places[rows],
            index=None if self.index is None else self.index[rows],
        )

    def refuse(self, row: int, name: str, problem: str) -> NoReturn:
        """Raise an error about one cell."""
        place = f"{'line' if self.is_text else 'row'} {self.places[row]}"
        raise ValueError(f"{self.source}, {place}, column {show(name)}: {problem}")


def resize(sheets: Iterable[Sheet], size: int | None) -> Iterator[Sheet]:
    """Yield the same rows, `size` at a time or all at once."""
    waiting: list[Sheet] = []
    n_waiting = 0
    for sheet in filter(len, sheets):
        waiting.append(sheet)
        n_waiting += len(sheet)
        while size and n_waiting >= size:
            whole = join(waiting)
            yield whole[:size]
            n_waiting -= size
            waiting = [whole[size:]] if n_waiting else []
    if waiting:
        yield join(waiting)


def join(sheets: Sequence[Sheet]) -> Sheet:
    """Stack sheets of one source. Keys that some rows lack become gaps."""
    first, *others = sheets
    if not others:
        return first
    tables = [pa.table(sheet.columns, names=sheet.names) for sheet in sheets]
    is_alike = all(sheet.names == first.names for sheet in others)
    table = pa.concat_tables(tables, promote_options="none" if is_alike else "default")
    return replace(
        sheets[-1],
        names=table.column_names,
        columns=table.columns,
        places=np.concatenate([sheet.places for sheet in sheets]),
    )
