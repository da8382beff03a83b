"""A model's decisions for a file of contexts, written as the start of the next log."""

import csv
import warnings
from collections.abc import Callable
from typing import Any, TextIO

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.candidates import starts_of
from skcrm.io._log.decision_cells import DecisionCells
from skcrm.io._log.hashed import read_hashed_contexts
from skcrm.io._log.later import UnseenCategories
from skcrm.io._log.options import MARGINAL_COLUMN, PROPENSITY_COLUMN, Options
from skcrm.io._log.recipe import Recipe, recipe_of
from skcrm.io._log.tables import read_table_contexts
from skcrm.io._table import cells as _cells
from skcrm.io._table.column_reader import holds_numbers
from skcrm.io._table.header import matches
from skcrm.io._table.sheet import Sheet

#: From contexts to actions and their propensities, and for slates their marginals.
Decide = Callable[[Any], tuple[Array, ...]]


def write_decisions(
    model: Any,
    decide: Decide,
    source: Any,
    options: Options,
    file: TextIO,
    *,
    chunk_size: int,
    separator: str | None = None,
) -> None:
    """Write a CSV, chunk by chunk. A table's own cells come along."""
    recipe = recipe_of(model)
    options.refuse_settled(recipe)
    options.refuse_idle(source, recipe["format"])
    if recipe["format"] != "table":
        rows = csv.writer(file, delimiter=separator or ",", lineterminator="\n")
        chunks = read_hashed_contexts(source, options, recipe, chunk_size)
        for number, (X, _, lines) in enumerate(chunks):
            columns = [column.tolist() for column in decide(X)]
            rows.writerows([["line", "action", "propensity"]] * (number == 0))
            rows.writerows(zip(lines, *columns, strict=True))
        return
    unseen, writer = UnseenCategories(model), None
    for X, cells, decimal in read_table_contexts(source, options, recipe, chunk_size):
        unseen.add(X)
        answers = _answer(recipe, cells, *decide(X))
        writer = writer or _Writer(file, recipe, cells.sheet, decimal, separator)
        writer.write(cells.sheet, answers)
    unseen.report()


def _answer_names(recipe: Recipe) -> list[str]:
    def column(role: str, default: str) -> str:
        return recipe[role] if isinstance(recipe[role], str) else default

    propensity = column("propensity", PROPENSITY_COLUMN)
    if recipe.get("position"):
        return [recipe["position"], propensity, column("marginal", MARGINAL_COLUMN)]
    return [*recipe["action"], propensity]


def _answer(
    recipe: Recipe, cells: DecisionCells, actions: Array, *chances: Array
) -> list[Array]:
    """Return the columns of `_answer_names`, with a cell for each row of the sheet."""
    by_column = actions.reshape(len(actions), -1)
    if not recipe.get("decision"):
        return [*by_column.T, *chances]
    # A chosen candidate is marked as a slate with one slot would be.
    rows, slots = np.nonzero(by_column >= 0)
    shown = cells.order[starts_of(cells.counts)[rows] + by_column[rows, slots]]
    columns = np.full((1 + len(chances), len(cells.sheet)), None)
    columns[0] = None if recipe.get("position") else 0
    columns[0, shown] = slots + 1
    for column, values in zip(columns[1:], chances, strict=True):
        table = np.broadcast_to(values.reshape(len(actions), -1), by_column.shape)
        column[shown] = table[rows, slots]
    return list(columns)


class _Writer:
    """Writes a table's cells as they came, in its own separator and decimal mark."""

    def __init__(
        self,
        file: TextIO,
        recipe: Recipe,
        first: Sheet,
        decimal: str | None,
        separator: str | None,
    ) -> None:
        added = _answer_names(recipe)
        # Where the model's columns show no mark, that of its log is the likeliest.
        earlier = None if first.separator in (",", None) else recipe.get("decimal")
        self.decimal = decimal or earlier or "."
        self.known = first.names
        # An old outcome beside a new action would be a false log.
        stale = [*added, recipe["loss"] or recipe["reward"]]
        if old := [i for name in stale for i in matches(name, first.names)]:
            names = ", ".join(first.names[i] for i in old)
            message = f"Not copied, as they belong to earlier decisions: {names}"
            warnings.warn(message, stacklevel=2)
        self.kept = [i for i in range(len(self.known)) if i not in old]
        separator = separator or (";" if first.separator == ";" else ",")
        self.rows = csv.writer(file, delimiter=separator, lineterminator="\n")
        copied = [self.known[i] for i in self.kept]
        self.rows.writerow(map(_cells.escape, copied + added))

    def write(self, sheet: Sheet, answers: list[Array]) -> None:
        added = [map(self._text_of, column.tolist()) for column in answers]
        self.rows.writerows(zip(*self._copy(sheet), *added, strict=True))

    def _text_of(self, value: Any) -> str:
        if isinstance(value, float):
            return str(value).replace(".", self.decimal)
        return "" if value is None else _cells.escape(str(value))

    def _copy(self, sheet: Sheet) -> list[Any]:
        columns: Any = sheet.columns
        if sheet.names != self.known:  # JSON objects differ in their keys.
            for name in sorted(set(sheet.names) - set(self.known)):
                raise ValueError(
                    f"{sheet.source} has the key {name!r} only after line "
                    f"{sheet.places[0] - 1:,}. Add it to the first row, as null."
                )
            by_name = dict(zip(sheet.names, columns, strict=True))
            columns = [by_name.get(name) for name in self.known]
        return [self._cells_of(columns[i], self.known[i], sheet) for i in self.kept]

    def _cells_of(self, column: Any, name: str, sheet: Sheet) -> list[str]:
        if column is None:
            return [""] * len(sheet)
        texts = _cells.tidy(column).fill_null("").to_pylist()
        is_number = holds_numbers(column)
        if is_number or name in sheet.pointed:
            texts = [text.replace(".", self.decimal) for text in texts]
        return texts if is_number else list(map(_cells.escape, texts))
