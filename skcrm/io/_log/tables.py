"""Tables: the first log, later logs, and the contexts that a model serves."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from skcrm._base.wording import argument
from skcrm._data.candidates import features_of, with_features
from skcrm.io._faults import show
from skcrm.io._log import features, mistakes
from skcrm.io._log.dates import read_times
from skcrm.io._log.decision_cells import DecisionCells, codes_of
from skcrm.io._log.log import Log
from skcrm.io._log.options import (
    MARGINAL_COLUMN,
    PROPENSITY_COLUMN,
    ROLES,
    Options,
    parse_design,
)
from skcrm.io._log.recipe import Recipe
from skcrm.io._table.column_reader import holds_numbers
from skcrm.io._table.header import list_columns, matches
from skcrm.io._table.roles import Roles
from skcrm.io._table.sheet import Sheet
from skcrm.io._table.sources import read_sheets
from skcrm.io._table.table_reader import TableReader


def read_new_table(source: Any, options: Options, *, as_stored: bool = False) -> Log:
    """Read a log, choose its features, and work out its recipe.

    With `as_stored`, the features keep their types and their order, as `read_table`
    gives them. That suits a model that was fitted elsewhere.
    """
    _require_roles(source, options)
    options = _settle_propensity(source, options)
    roles = options.roles()
    (sheet,) = read_sheets(source, roles.names, options.encoding, None)
    names, left_out = features.choose_by_name(sheet, options)
    declared = features.spell(options.categorical, sheet)
    is_text = dict.fromkeys(declared, True)
    if not as_stored:
        is_text = _kinds(sheet, names) | is_text
    reader = TableReader(
        roles, features=names, is_text=is_text, decimal=options.decimal
    )
    is_declared = any(matches(name, declared) for name in roles.actions)
    log = _read(reader, sheet, options, limit_actions=not is_declared)
    frame = features_of(log.X)
    is_text = {name: frame[name].dtype.kind not in "biuf" for name in names}
    left_out |= features.choose_by_value(frame, log.cells, options)
    names = [name for name in names if name not in left_out]
    log.recipe = {
        "format": "table",
        **{role: getattr(options, role) for role in (*ROLES, "group")},
        "action_is_text": any(reader.is_text.get(name) for name in roles.actions),
        "decimal": reader.decimal_mark,
        "numbers": [name for name in names if not is_text[name]],
        "categories": [name for name in names if is_text[name]],
    }
    names = names if as_stored else _feature_names(log.recipe)
    log.X, log.left_out = with_features(log.X, frame[names]), left_out
    return log


def read_later_table(source: Any, options: Options, recipe: Recipe) -> tuple[Log, Any]:
    """Read a log into the columns that a model with this recipe knows.

    Also return its feedback with the model's own outcome, if it has that column.
    """
    learned = Options(**{role: recipe.get(role) for role in ROLES})
    options, notes = _complete(source, options, learned, recipe.get("group"))
    reader = _reader(options.roles(), options, recipe)
    (sheet,) = reader.sheets(source, options.encoding, None)
    # A short log of a model's own many actions would look like one of ids.
    log = _read(reader, sheet, options, limit_actions=options.action != learned.action)
    log.recipe = recipe | {role: getattr(options, role) for role in (*ROLES, "group")}
    log.notes = notes or log.notes
    own = replace(options, loss=learned.loss, reward=learned.reward).roles()
    is_alike = reader.roles.is_reward == own.is_reward
    if not (is_alike and matches(reader.roles.outcome, [own.outcome])):
        log.recipe["loss_range"] = []
        with suppress(ValueError):  # The log need not have the old outcome.
            return log, _reader(own, options, recipe).read(sheet)[1]
    return log, log.feedback


def read_table_contexts(
    source: Any, options: Options, recipe: Recipe, size: int
) -> Iterator[tuple[Any, DecisionCells, str | None]]:
    """Yield the contexts alone in chunks, with their cells and their decimal mark."""
    decision = options.decision or recipe.get("decision")
    reader = _reader(Options(decision=decision).roles(), options, recipe)
    # A decision's rows may lie anywhere in a long table, so that is read whole.
    for sheet in reader.sheets(source, options.encoding, None if decision else size):
        X, _ = reader.read(sheet)
        yield X, _cells_of(sheet, reader), reader.decimal_mark


def _read(
    reader: TableReader, sheet: Sheet, options: Options, *, limit_actions: bool
) -> Log:
    """Read a sheet, with its times and groups and what puts it in doubt."""
    objection = None
    if options.has_named_actions:
        if limit_actions:
            mistakes.check_action_count(sheet, reader.roles.actions[0])
        objection = mistakes.describe_long_table(sheet, reader.roles)
    try:
        X, feedback = reader.read(sheet)
    except ValueError as error:
        if objection:  # The rows that were not chosen have empty cells.
            raise ValueError(f"{sheet.source}: {objection}") from error
        raise
    cells = _cells_of(sheet, reader)
    log = Log(X, feedback, {}, cells=cells, objection=objection)
    if options.time:
        log.times = read_times(cells, options.time, reader.decimal_mark or ".")
    if options.group:
        if not cells.is_shared(options.group):
            raise ValueError(
                f"{sheet.source}: the rows of a decision differ in "
                f"{show(options.group)}. A group must hold whole decisions."
            )
        log.groups = codes_of(cells.filled(options.group)[0])
    elif not objection:
        log.notes = mistakes.describe_repeated_ids(cells, reader.roles)
    return log


def _cells_of(sheet: Sheet, reader: TableReader) -> DecisionCells:
    if reader.decisions is None:
        return DecisionCells(sheet, np.arange(len(sheet)), np.ones(len(sheet), int))
    return DecisionCells(sheet, reader.decisions.order, reader.decisions.counts)


def _complete(
    source: Any, options: Options, learned: Options, group: str | None
) -> tuple[Options, list[str]]:
    """Take the options that were not given from the model, and note a lost group."""
    if options.loss or options.reward:
        learned = replace(learned, loss=None, reward=None)
    given = {name: value for name, value in vars(options).items() if value is not None}
    options = replace(learned, **given)
    if given.keys() & {"propensity", "marginal"}:
        options = _settle_propensity(source, options)
    is_designed = "propensity" not in given and options.is_designed
    if is_designed and matches(PROPENSITY_COLUMN, _header(source, options)):
        # The model's own draws, as predict writes them, are not those of the design.
        options = replace(options, propensity=PROPENSITY_COLUMN)
    lacks_column = "marginal" not in given and not isinstance(options.marginal, str)
    if (
        options.position
        and lacks_column
        and matches(MARGINAL_COLUMN, _header(source, options))
    ):
        options = replace(options, marginal=MARGINAL_COLUMN)
    if options.group or not group:
        return options, []
    if matches(group, _header(source, options)):
        return replace(options, group=group), []
    return options, [
        f"The model's log had groups in {show(group)}, but this one lacks that "
        "column, so its rows are taken to be independent and the intervals may be "
        f"too narrow. Add the column, or name another with {argument('group')}."
    ]


def _settle_propensity(source: Any, options: Options) -> Options:
    """Take text such as 1/3 for a number, unless a column has that name."""
    for name in ("propensity", "marginal"):
        text = getattr(options, name)
        design: Any = parse_design(text)
        if design is not None and not matches(text, _header(source, options)):
            options = replace(options, **{name: design})
    return options


def _header(source: Any, options: Options) -> list[str]:
    # Some name is wanted, so that a doubtful header does not hide a better message.
    wanted = [*(options.action or ()), options.loss, options.reward, options.decision]
    names = [*filter(None, wanted)] or ["action"]
    return next(read_sheets(source, names, options.encoding, 1)).names


def _require_roles(source: Any, options: Options) -> None:
    action, propensity, loss, reward = map(argument, ROLES[:4])
    is_given = {
        action: options.action or options.position,
        propensity: options.propensity is not None or options.marginal is not None,
        f"{loss} or {reward}": options.loss or options.reward,
    }
    if missing := [role for role, given in is_given.items() if not given]:
        roles = ", and ".join(filter(None, [", ".join(missing[:-1]), missing[-1]]))
        example = argument("propensity", "1/3")
        hint = f" If one propensity holds for all rows by design, pass {example}."
        raise ValueError(
            f"The log is a table: name its columns with {roles}. Its columns are: "
            f"{list_columns(_header(source, options))}."
            + hint
            * (propensity in missing)
        )


def _kinds(sheet: Sheet, names: list[str]) -> dict[str, bool]:
    """Return whether columns hold text, where their names or their types tell."""
    stored = dict(zip(sheet.names, sheet.columns, strict=True))
    typed = {} if sheet.is_text else {n: not holds_numbers(stored[n]) for n in names}
    return typed | dict.fromkeys(filter(features.is_id_name, names), True)


def _feature_names(recipe: Recipe) -> list[str]:
    return recipe["numbers"] + recipe["categories"]


def _reader(roles: Roles, options: Options, recipe: Recipe) -> TableReader:
    names, is_named = _feature_names(recipe), bool(recipe["action_is_text"])
    is_text = {name: name in recipe["categories"] for name in names}
    action = roles.actions[:1]
    return TableReader(
        roles,
        features=names,
        is_text=is_text | dict.fromkeys(action, is_named),
        decimal=options.decimal,
        earlier_decimal=recipe.get("decimal"),
        categories=recipe["known"] | dict.fromkeys(action, recipe["known_actions"]),
        keep_ticks=recipe["keep_ticks"],
        remedy="Correct it: the model learned this column as numbers.",
    )
