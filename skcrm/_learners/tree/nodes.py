"""A fitted tree: nested dictionaries of plain values, which any release can unpickle.

Every node has ``share``, its part of the training rows. A leaf adds ``action``, a
position among the actions, and ``losses``, each action's estimated loss there. A
split adds ``column``, its ``kind``, ``left``, ``right``, ``gaps_left``, ``has_gaps``
(whether training rows with a gap came this way) and one of two tests. Numbers up to
``threshold`` go left, and if that is None, all numbers do. Categories whose labels are
in ``values`` go left, and all others go right; ``cells`` has them in their own type.

A column is an array: of floats with NaN for gaps, or of objects with None for gaps.
"""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from skcrm._base.typing import Array

Node: TypeAlias = dict[str, Any]


def is_leaf(node: Node) -> bool:
    """Tell a leaf from a split."""
    return "action" in node


def walk(node: Node) -> Iterator[Node]:
    """Yield all nodes, each before its children, and left before right."""
    yield node
    if not is_leaf(node):
        yield from walk(node["left"])
        yield from walk(node["right"])


def leaves(tree: Node) -> list[Node]:
    """Return the leaves from left to right."""
    return list(filter(is_leaf, walk(tree)))


def splits(tree: Node) -> list[Node]:
    """Return the nodes that are not leaves."""
    return [node for node in walk(tree) if not is_leaf(node)]


def find_leaves(tree: Node, columns: Mapping[int, Array], n_rows: int) -> Array:
    """Return each row's position among `leaves`."""

    def rows_by_leaf(node: Node, rows: Array) -> list[Array]:
        if is_leaf(node):
            return [rows]
        is_left = goes_left(node, columns[node["column"]][rows])
        left = rows_by_leaf(node["left"], rows[is_left])
        return left + rows_by_leaf(node["right"], rows[~is_left])

    found = np.empty(n_rows, dtype=np.intp)
    for position, rows in enumerate(rows_by_leaf(tree, np.arange(n_rows))):
        found[rows] = position
    return found


def goes_left(split: Node, column: Array) -> Array:
    """Apply a split's test to values of its column."""
    if "values" in split:
        left = {*split["values"], *[None] * split["gaps_left"]}
        return np.array([value in left for value in column.tolist()], dtype=bool)
    threshold = np.inf if split["threshold"] is None else split["threshold"]
    return np.where(np.isnan(column), split["gaps_left"], column <= threshold)
