"""Reading a log of any format: for the first time, or as a saved model's was read.

A recipe is the plain dictionary that says how. Saved models hold it, so a key may be
added, with a default, but never changed.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from skcrm._cli import features
from skcrm._cli.flags import refuse_idle_flags
from skcrm._cli.formats import tell_format
from skcrm._data import Candidates
from skcrm.io._table.column_reader import holds_numbers
from skcrm.io._table.header import find_column, list_columns
from skcrm.io._table.roles import Roles
from skcrm.io._table.sources import read_sheets
from skcrm.io._table.table_reader import TableReader, is_padding
from skcrm.io._vw.collector import Collector
from skcrm.io._vw.dsjson import dsjson_decisions
from skcrm.io._vw.vw_text import vw_decisions

_ROLES = ("action", "propensity", "loss", "reward")


@dataclass
class Log:
    """Rows of a file, and what the commands tell about them."""

    X: Any
    feedback: Any
    recipe: dict[str, Any]
    #: For a table: its cells, its decimal mark, and why columns are not features.
    sheet: Any = None
    decimal: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    #: For VW and DSJSON: where each row begins, and the count of the skipped ones.
    lines: list[int] = field(default_factory=list)
    skipped: dict[str, int] = field(default_factory=dict)

    def fields(self) -> dict[str, Any]:
        """Return what was read, for ``--json``."""
        return {
            "format": self.recipe["format"],
            "n_rows": len(self.feedback),
            "skipped": dict(self.skipped),
            "numbers": self.recipe.get("numbers"),
            "categories": self.recipe.get("categories"),
            "left_out": self.left_out,
        }

    def describe(self) -> list[str]:
        """Return what was read, in words."""
        if self.sheet is None:
            return [f"Features: names hashed into {self.X.shape[1]:,} columns"]
        groups = {
            "Numbers": self.recipe["numbers"],
            "Categories": self.recipe["categories"],
            "Left out": [f"{name} ({why})" for name, why in self.left_out.items()],
        }
        return [f"{k}: {', '.join(names)}" for k, names in groups.items() if names]


def read_new_log(args: argparse.Namespace) -> Log:
    """Read a log by the flags, and work out its recipe."""
    kind = args.format or ("table" if args.action else tell_format(args.log))
    refuse_idle_flags(args, kind)
    if kind == "table":
        return _read_new_table(args)
    n_bits = 18 if args.n_bits is None else args.n_bits
    recipe = {"format": kind, "n_bits": n_bits, "n_actions": args.n_actions}
    (log,) = _read_hashed(args, recipe, _collector(args, recipe, True, None), kind)
    width = log.X.width if isinstance(log.X, Candidates) else 0
    if kind != "dsjson":
        recipe["format"] = "cb_adf" if width is None else "cb"
        recipe["n_actions"] = width - 1 if width else None
    return log


def read_like(
    args: argparse.Namespace,
    recipe: dict[str, Any],
    *,
    feedback: bool,
    chunk_size: int | None = None,
) -> Iterator[Log]:
    """Read a file so that a model with this recipe gets the columns that it knows."""
    kind = recipe["format"]
    refuse_idle_flags(args, kind)
    if kind == "table":
        return _read_known_table(args, recipe, feedback, chunk_size)
    found = tell_format(args.log, expect_vw=True)
    if found == "table" or (found == "dsjson" and kind == "cb"):
        raise ValueError(
            f"The model learned from a {kind} file, but {args.log} has no such rows. "
            "Pass a file of that format."
        )
    collector = _collector(args, recipe, feedback, chunk_size)
    collector.remedy_for_lists = "The model takes no lists: learn it with --n-actions."
    collector.remedy_for_format = "use a model that learned from a cb_adf file"
    if kind != "cb":  # The two formats with candidates give the same columns.
        kind = "dsjson" if found == "dsjson" else "cb_adf"
    return _read_hashed(args, recipe, collector, kind)


def _collector(
    args: argparse.Namespace, recipe: dict[str, Any], feedback: bool, size: int | None
) -> Collector:
    return Collector(
        str(args.log),
        n_bits=recipe["n_bits"],
        n_actions=recipe["n_actions"],
        feedback=feedback,
        on_error=args.on_error or "raise",
        chunk_size=size,
    )


def _read_hashed(
    args: argparse.Namespace, recipe: dict[str, Any], collector: Collector, kind: str
) -> Iterator[Log]:
    if kind == "dsjson":
        decisions = dsjson_decisions(args.log, collector)
    else:
        adf = {"cb": False, "cb_adf": True}.get(kind)
        decisions = vw_decisions(args.log, collector, adf)
    for X, feedback, lines in collector.chunks(decisions):
        yield Log(X, feedback, recipe, lines=lines, skipped=collector.faults.counts)


def _read_new_table(args: argparse.Namespace) -> Log:
    named = {role: getattr(args, role) for role in _ROLES}
    if not (args.action and args.propensity and (args.loss or args.reward)):
        # Some name is wanted, so that a doubtful header does not hide this message.
        wanted = [*(args.action or ["action"]), args.propensity, args.loss, args.reward]
        first = next(read_sheets(args.log, [*filter(None, wanted)], args.encoding, 1))
        raise ValueError(
            f"{args.log} is a table: name its columns with --action, --propensity, and "
            f"--loss or --reward. Its columns are: {list_columns(first.names)}."
        )
    roles = Roles.of(**named)
    (sheet,) = read_sheets(args.log, roles.names, args.encoding, None)
    names, left_out = _choose_by_name(args, sheet, roles)
    categorical = [_spelling(name, sheet) for name in args.categorical or ()]
    is_text = dict.fromkeys([*categorical, *filter(features.is_id_name, names)], True)
    if not sheet.is_text:
        stored = dict(zip(sheet.names, sheet.columns, strict=True))
        is_text = {name: not holds_numbers(stored[name]) for name in names} | is_text
    reader = TableReader(roles, features=names, is_text=is_text, decimal=args.decimal)
    X, feedback = reader.read(sheet)
    is_text = reader.columns.is_text
    for name in () if args.features else names:
        why = features.reason_in_values(name, X[name], is_text[name])
        if why and (name not in categorical or why == "empty"):
            left_out[name] = why
    names = [name for name in names if name not in left_out]
    recipe = {
        "format": "table",
        **named,
        "action_is_text": feedback.actions.dtype.kind == "O",  # type: ignore[union-attr]
        "decimal": reader.columns.decimal.mark,
        "numbers": [name for name in names if not is_text[name]],
        "categories": [name for name in names if is_text[name]],
    }
    X = X[recipe["numbers"] + recipe["categories"]]
    return Log(X, feedback, recipe, sheet, reader.columns.decimal.mark, left_out)


def _choose_by_name(
    args: argparse.Namespace, sheet: Any, roles: Roles
) -> tuple[list[str], dict[str, str]]:
    """Return the columns worth reading, and why the others are not."""
    taken = {_spelling(name, sheet) for name in roles.names}
    declared = {_spelling(name, sheet) for name in args.categorical or ()}
    if args.features:
        names = [_spelling(name, sheet) for name in args.features]
        if idle := sorted(declared - taken - set(names)):
            raise ValueError(
                f"--categorical names {list_columns(idle)}, but --features does not. "
                "Name a column in both to use it."
            )
        return names, {}
    reasons = {_spelling(name, sheet): "--exclude" for name in args.exclude or ()}
    for flag in ("time", "group"):
        if name := getattr(args, flag, None):
            reasons[_spelling(name, sheet)] = f"--{flag}"
    names, left_out = [], {}
    for position, name in enumerate(sheet.names):
        if name not in taken and not is_padding(sheet, position):
            why = None if name in declared else features.reason_in_name(name)
            if why := reasons.get(name, why):
                left_out[name] = why
            else:
                names.append(name)
    return names, left_out


def _spelling(name: str, sheet: Any) -> str:
    return sheet.names[find_column(name, sheet.names, sheet.source)]


def _read_known_table(
    args: argparse.Namespace, recipe: dict[str, Any], feedback: bool, size: int | None
) -> Iterator[Log]:
    names = recipe["numbers"] + recipe["categories"]
    is_text = {name: name in recipe["categories"] for name in names}
    roles = Roles()
    if feedback:
        outcome = vars(args) if args.loss or args.reward else recipe
        action = args.action or recipe["action"]
        propensity = args.propensity or recipe["propensity"]
        roles = Roles.of(action, propensity, outcome["loss"], outcome["reward"])
        is_text[action[0]] = recipe["action_is_text"]
    reader = TableReader(roles, features=names, is_text=is_text, decimal=args.decimal)
    reader.columns.decimal.earlier = recipe.get("decimal")
    reader.columns.remedy = "Correct it: the model learned this column as numbers."
    wanted = roles.names + names
    sheets = read_sheets(args.log, wanted, args.encoding, size, keep_empty=not feedback)
    for sheet in sheets:
        X, logged = reader.read(sheet)
        yield Log(X, logged, recipe, sheet, reader.columns.decimal.mark)
