"""Tables: the first log, later logs, and the contexts that a model serves."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from skcrm._base.wording import argument
from skcrm.io._log import features
from skcrm.io._log.dates import read_times
from skcrm.io._log.log import Log
from skcrm.io._log.options import ROLES, Options
from skcrm.io._log.recipe import Recipe
from skcrm.io._table import cells as _cells
from skcrm.io._table.column_reader import holds_numbers
from skcrm.io._table.header import find_column, list_columns, matches
from skcrm.io._table.roles import Roles
from skcrm.io._table.sheet import Sheet
from skcrm.io._table.sources import read_sheets
from skcrm.io._table.table_reader import TableReader


def read_new_table(source: Any, options: Options) -> Log:
    """Read a log, choose its features, and work out its recipe."""
    _require_roles(source, options)
    roles = options.roles()
    (sheet,) = read_sheets(source, roles.names, options.encoding, None)
    names, left_out = features.choose_by_name(sheet, options)
    declared = features.spell(options.categorical, sheet)
    is_text = dict.fromkeys([*declared, *filter(features.is_id_name, names)], True)
    if not sheet.is_text:
        stored = dict(zip(sheet.names, sheet.columns, strict=True))
        is_text = {name: not holds_numbers(stored[name]) for name in names} | is_text
    reader = TableReader(
        roles, features=names, is_text=is_text, decimal=options.decimal
    )
    X, feedback = reader.read(sheet)
    for name in () if options.features else names:
        why = features.reason_in_values(name, X[name], reader.is_text[name])
        if why and (name not in declared or why == "empty"):
            left_out[name] = why
    names = [name for name in names if name not in left_out]
    recipe = {
        "format": "table",
        **{role: getattr(options, role) for role in ROLES},
        "action_is_text": reader.is_text.get(roles.actions[0], False),
        "decimal": reader.decimal_mark,
        "numbers": [name for name in names if not reader.is_text[name]],
        "categories": [name for name in names if reader.is_text[name]],
    }
    log = Log(X[_feature_names(recipe)], feedback, recipe, left_out=left_out)
    if options.time:
        cells = _filled_cells(sheet, options.time)
        log.times = read_times(sheet, options.time, cells, reader.decimal_mark or ".")
    if options.group:
        cells = _filled_cells(sheet, options.group)
        log.groups = cells.dictionary_encode().indices.to_numpy()
    return log


def read_later_table(source: Any, options: Options, recipe: Recipe) -> tuple[Log, Any]:
    """Read a log into the columns that a model with this recipe knows.

    Also return its feedback under the model's own column names, if it has those.
    """
    learned = Options(**{role: recipe.get(role) for role in ROLES})
    given = {name: value for name, value in vars(options).items() if value is not None}
    is_renamed = bool(options.loss or options.reward)
    defaults = replace(learned, loss=None, reward=None) if is_renamed else learned
    options = replace(defaults, **given)
    reader = _reader(options.roles(), options, recipe)
    wanted = reader.roles.names + _feature_names(recipe)
    (sheet,) = read_sheets(source, wanted, options.encoding, None)
    X, feedback = reader.read(sheet)
    log = Log(X, feedback, recipe | {"loss": options.loss, "reward": options.reward})
    outcome, own = reader.roles, learned.roles()
    if outcome.is_reward != own.is_reward or not matches(
        outcome.outcome, [own.outcome]
    ):
        log.recipe["loss_range"] = []
        with suppress(ValueError):  # The log need not have the old outcome.
            return log, _reader(own, options, recipe).read(sheet)[1]
    return log, feedback


def read_table_contexts(
    source: Any, options: Options, recipe: Recipe, size: int
) -> Iterator[tuple[Any, Sheet, TableReader]]:
    """Read the contexts alone, in chunks. Yield each with its cells and its reader."""
    reader, names = _reader(Roles(), options, recipe), _feature_names(recipe)
    for sheet in read_sheets(source, names, options.encoding, size, keep_empty=True):
        yield reader.read(sheet)[0], sheet, reader


def _require_roles(source: Any, options: Options) -> None:
    outcome = options.loss or options.reward
    if not (options.action and options.propensity and outcome):
        # Some name is wanted, so that a doubtful header does not hide this message.
        wanted = [*(options.action or ["action"]), options.propensity, outcome]
        first = next(read_sheets(source, [*filter(None, wanted)], options.encoding, 1))
        action, propensity, loss, reward = map(argument, ROLES[:4])
        raise ValueError(
            f"{first.source} is a table: name its columns with {action}, {propensity}, "
            f"and {loss} or {reward}. Its columns are: {list_columns(first.names)}."
        )


def _feature_names(recipe: Recipe) -> list[str]:
    return recipe["numbers"] + recipe["categories"]


def _reader(roles: Roles, options: Options, recipe: Recipe) -> TableReader:
    names, is_named = _feature_names(recipe), bool(recipe["action_is_text"])
    is_text = {name: name in recipe["categories"] for name in names}
    return TableReader(
        roles,
        features=names,
        is_text=is_text | dict.fromkeys(roles.actions[:1], is_named),
        decimal=options.decimal,
        earlier_decimal=recipe.get("decimal"),
        remedy="Correct it: the model learned this column as numbers.",
    )


def _filled_cells(sheet: Sheet, name: str) -> Any:
    cells = _cells.tidy(sheet.columns[find_column(name, sheet.names, sheet.source)])
    if cells.null_count:
        row = cells.is_null().index(True).as_py()
        sheet.refuse(row, name, "the cell is empty. Fill it in, or remove the row.")
    return cells
