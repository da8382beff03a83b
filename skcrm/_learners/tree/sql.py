"""A tree as an expression in standard SQL."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from skcrm._learners.tree.columns import as_time
from skcrm._learners.tree.nodes import Node, is_leaf


def as_sql(tree: Node, names: Sequence[str], actions: Sequence[Any]) -> str:
    """Return a ``CASE`` expression whose value is the action."""

    def case(node: Node, margin: str) -> str:
        if is_leaf(node):
            return _literal(actions[node["action"]])
        test = _left_test(node, _quoted(names[node["column"]], '"'))
        left, right = (case(node[side], f"{margin}  ") for side in ("left", "right"))
        parts = "CASE", f"  WHEN {test} THEN {left}", f"  ELSE {right}", "END"
        return f"\n{margin}".join(parts)

    if is_leaf(tree):
        return f"CASE WHEN 1 = 1 THEN {case(tree, '')} END"
    return case(tree, "")


def _left_test(split: Node, column: str) -> str:
    # A comparison with NULL is not true, so gaps go right unless they are named.
    tests = []
    if split.get("values"):
        tests.append(f"{column} IN ({', '.join(map(_literal, split['cells']))})")
    elif split.get("threshold") is not None:
        tests.append(f"{column} {_comparison(split['threshold'], split['kind'])}")
    elif not split["gaps_left"]:
        tests.append(f"{column} IS NOT NULL")
    if split["gaps_left"]:
        tests.append(f"{column} IS NULL")
    return " OR ".join(tests)


def _comparison(threshold: float, kind: str) -> str:
    if kind == "boolean":
        return "= FALSE"
    return f"<= {_literal(as_time(threshold) if kind == 'time' else threshold)}"


def _literal(value: Any) -> str:
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    return repr(value) if isinstance(value, Real) else _quoted(str(value), "'")


def _quoted(text: str, quote: str) -> str:
    if "\0" in text:
        raise ValueError(
            f"SQL cannot hold the NUL character in {text!r}. Remove it from the log, "
            "and fit again."
        )
    return quote + text.replace(quote, 2 * quote) + quote
