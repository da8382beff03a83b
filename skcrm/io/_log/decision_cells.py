"""A table's cells by decision, for the columns that are not features or feedback."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.candidates import starts_of
from skcrm.io._table import cells as _cells
from skcrm.io._table.sheet import Sheet


@dataclass
class DecisionCells:
    """A sheet, and which of its rows make up each decision."""

    sheet: Sheet
    #: The sheet's rows, decision after decision, and how many each decision has.
    order: Array
    counts: Array

    def stacked(self, name: str) -> Any:
        """Return a column as text, decision after decision."""
        return _cells.tidy(self.sheet.columns[self.sheet.find(name)]).take(self.order)

    def first(self, name: str) -> tuple[Any, Array]:
        """Return each decision's first filled cell, and its row in the sheet."""
        cells, starts = self.stacked(name), starts_of(self.counts)
        is_filled = cells.is_valid().to_numpy(zero_copy_only=False)
        places = np.where(is_filled, np.arange(len(cells)), len(cells))
        firsts = np.minimum.reduceat(places, starts)
        firsts = np.where(firsts < len(cells), firsts, starts)
        return cells.take(firsts), self.order[firsts]

    def filled(self, name: str) -> tuple[Any, Array]:
        """Return what `first` does, and refuse a decision with no value."""
        cells, rows = self.first(name)
        if cells.null_count:
            row = rows[cells.is_null().index(True).as_py()]
            remedy = "Fill it in, or remove the row."
            self.sheet.refuse(row, name, f"the cell is empty. {remedy}")
        return cells, rows

    def is_shared(self, name: str) -> bool:
        """Tell whether the filled cells agree within every decision."""
        codes = codes_of(self.stacked(name))
        highest = np.maximum.reduceat(codes, starts_of(self.counts))
        return bool(((codes < 0) | (codes == highest.repeat(self.counts))).all())


def codes_of(cells: Any) -> Array:
    """Return a number from 0 for each distinct cell, and -1 at gaps."""
    return cells.dictionary_encode().indices.fill_null(-1).to_numpy()
