"""A tree's rules in words."""

from collections.abc import Iterator, Sequence
from typing import Any

from skcrm._base.formatting import format_share, printable
from skcrm._learners.tree.columns import as_time
from skcrm._learners.tree.nodes import Node, is_leaf


def as_text(tree: Node, names: Sequence[str], actions: Sequence[Any]) -> str:
    """Return a line for each leaf."""
    return "\n".join(
        f"{f'if {condition}' if condition else 'always'}: "
        f"{printable(str(actions[leaf['action']]))} "
        f"({format_share(leaf['share'])} of rows)"
        for condition, leaf in rules(tree, names)
    )


def rules(
    node: Node, names: Sequence[str], above: tuple[str, ...] = ()
) -> Iterator[tuple[str, Node]]:
    """Yield each leaf, after the condition that leads to it."""
    if is_leaf(node):
        yield " and ".join(above), node
        return
    name = printable(names[node["column"]])
    for side, test in zip(("left", "right"), side_tests(node), strict=True):
        yield from rules(node[side], names, (*above, f"{name} {test}"))


def side_tests(split: Node) -> tuple[str, str]:
    """Return what holds of a split's column on the left, and on the right.

    Gaps are named only if training rows had them.
    """
    if split.get("values"):
        listed = ", ".join(map(repr, split["cells"]))
        listed = listed if len(split["cells"]) == 1 else f"in {{{listed}}}"
        tests = [f"is {listed}", f"is not {listed}"]
    elif split.get("threshold") is not None:
        tests = _comparisons(split["threshold"], split["kind"])
    elif split["gaps_left"]:
        return "is missing", "is not missing"
    else:
        return "is not missing", "is missing"
    if split["has_gaps"]:
        tests[0 if split["gaps_left"] else 1] += " (or missing)"
    return tests[0], tests[1]


def _comparisons(threshold: float, kind: str) -> list[str]:
    if kind == "boolean":
        return ["is false", "is true"]
    text = as_time(threshold) if kind == "time" else repr(threshold).removesuffix(".0")
    return [f"<= {text}", f"> {text}"]
