"""Which of a table's columns are features."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from skcrm._base.wording import argument
from skcrm._data.candidates import starts_of
from skcrm.io._log.decision_cells import DecisionCells
from skcrm.io._log.options import Options
from skcrm.io._table import cells as _cells
from skcrm.io._table.header import UNNAMED, list_columns
from skcrm.io._table.roles import as_names
from skcrm.io._table.sheet import Sheet, is_padding

# In fewer rows than this, an honest feature may well never repeat.
_ENOUGH_ROWS = 20
_TRUTH = r"(?i)^([01]([.,]0+)?|true|false|yes|no|[tfyn])$"
_DATE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?([T ].*)?"
    r"|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})([T ,].*)?"
    r"|(\w{3},? )?(\d\d?[ -][^\W\d]{3,9}\.?[ -]|[^\W\d]{3,9}\.? \d\d?,? )\d{2,4}\b.*"
    r"|\d\d?:\d\d:\d\d.*"
)


def choose_by_name(sheet: Sheet, options: Options) -> tuple[list[str], dict[str, str]]:
    """Return the columns worth reading, and why the others are not."""
    taken = set(spell(options.roles().names, sheet))
    declared = set(spell(options.categorical, sheet))
    if names := spell(options.features, sheet):
        if idle := sorted(declared - taken - set(names)):
            raise ValueError(
                f"{argument('categorical')} names {list_columns(idle)}, but "
                f"{argument('features')} does not. Name a column in both to use it."
            )
        return names, {}
    reasons = dict.fromkeys(spell(options.exclude, sheet), argument("exclude"))
    for option in ("time", "group"):
        reasons |= dict.fromkeys(
            spell(getattr(options, option), sheet), argument(option)
        )
    names, left_out = [], {}
    for position, name in enumerate(sheet.names):
        if name not in taken and not is_padding(sheet, position):
            why = None if name in declared else _reason_in_name(name)
            # Among candidates an id may be the item's, which only its values tell.
            if why and (
                (why == "id" and options.decision) or _is_flag(sheet, position)
            ):
                why = None
            if why := reasons.get(name, why):
                left_out[name] = why
            else:
                names.append(name)
    return names, left_out


def choose_by_value(
    frame: Any, cells: DecisionCells, options: Options
) -> dict[str, str]:
    """Return why some of the columns that were read are not features after all."""
    if options.features:
        return {}
    declared, left_out = spell(options.categorical, cells.sheet), {}
    for name, column in frame.items():
        if options.position and _tells_shown(cells, name, options.position):
            left_out[name] = "filled only where shown"
            continue
        if options.decision and cells.is_shared(name):
            column = column.iloc[starts_of(cells.counts)]
            if _reason_in_name(name) == "id" and name not in declared:
                left_out[name] = "id"
                continue
        why = _reason_in_values(name, column)
        if why and (name not in declared or why == "empty"):
            left_out[name] = why
    return left_out


def spell(names: str | Iterable[str] | None, sheet: Sheet) -> list[str]:
    """Return names as the table writes them."""
    return [sheet.names[sheet.find(n)] for n in as_names(names)]


def is_id_name(name: str) -> bool:
    """Tell whether a name is like id, user_id or sessionId."""
    return _words(name)[-1] in ("id", "uid", "uuid", "guid", "userid", "eventid")


def _reason_in_name(name: str) -> str | None:
    """Say why a column with this name is no feature, if it is none."""
    words = _words(name)
    if name.startswith(UNNAMED) or words in (["index"], ["idx"], ["row"], [""]):
        return "index"
    if words[1:][-2:] == ["to", "date"]:  # As in spend_to_date.
        return None
    if words[-1] in ("timestamp", "datetime", "date", "ts", "at"):
        return "timestamp"
    return "id" if is_id_name(name) else None


def _reason_in_values(name: str, column: Any) -> str | None:
    """Say why a column with these values is no feature, if it is none."""
    filled = column.dropna()
    if filled.empty:
        return "empty"
    is_long = len(filled) >= _ENOUGH_ROWS
    if column.dtype.kind not in "biuf":
        values = filled.astype(str).unique()
        sample = values[:1000]
        if np.mean([bool(_DATE.fullmatch(value)) for value in sample]) > 0.9:
            return "timestamp"
        is_id = is_long and len(values) > len(filled) / 2
        return "id or free text: most values differ" if is_id else None
    numbers = np.sort(filled.to_numpy(dtype=float))
    if is_long and (np.diff(numbers) == 1).all():
        return "index"
    is_timed = {"time", "timestamp", "epoch", "unix", "created"} & set(_words(name))
    # Seconds since 1970 passed this in 1973.
    return "timestamp" if is_timed and numbers[0] > 1e8 else None


def _tells_shown(cells: DecisionCells, name: str, position: str) -> bool:
    """Tell a score or an outcome that only the shown candidates have."""
    slots = cells.stacked(position)
    is_alike = cells.stacked(name).is_valid().equals(slots.is_valid())
    return bool(slots.null_count and is_alike)


def _is_flag(sheet: Sheet, position: int) -> bool:
    """Tell a column of yes and no, such as has_id, from what its name suggests."""
    values = _cells.without_gaps(_cells.tidy(sheet.columns[position]).unique())
    return len(values) == 2 < len(sheet) and bool(_cells.has(values, _TRUTH).all())


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return re.findall(r"[^\W_]+", spaced) or [""]
