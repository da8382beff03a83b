"""The rows that `learn` keeps back to judge its policy."""

import argparse
import warnings
from typing import Any

import numpy as np

from skcrm._base.extras import import_extra
from skcrm._base.typing import Array
from skcrm._cli.logs import Log
from skcrm.io import _cells
from skcrm.io._faults import show
from skcrm.io._header import find_column


def hold_out(args: argparse.Namespace, log: Log) -> tuple[Array, Array | None]:
    """Return a mask of the held-out rows, and each row's group if there are groups."""
    n_rows = len(log.feedback)
    rng = np.random.default_rng(args.seed)
    groups = None
    if args.time:
        order = _read_times(log, args.time)
    elif args.group:
        groups = _filled(log, args.group).dictionary_encode().indices.to_numpy()
        order = rng.permutation(groups.max() + 1)[groups]
    else:
        order = rng.permutation(n_rows)
    # The cut falls between two values, so that neither a group nor a moment is split.
    values, counts = np.unique(order, return_counts=True)
    if len(values) < 2:
        unit = "times" if args.time else "groups" if args.group else "rows"
        raise ValueError(f"To hold some out, {args.log} needs at least two {unit}.")
    n_held = n_rows - counts.cumsum()[:-1]
    return order > values[np.abs(n_held - args.holdout * n_rows).argmin()], groups


def _filled(log: Log, name: str) -> Any:
    sheet = log.sheet
    cells = _cells.tidy(sheet.columns[find_column(name, sheet.names, sheet.source)])
    if cells.null_count:
        row = cells.is_null().index(True).as_py()
        sheet.refuse(row, name, "the cell is empty. Fill it in, or remove the row.")
    return cells


def _read_times(log: Log, name: str) -> Array:
    """Return numbers that rise with time."""
    cells = _filled(log, name)
    numbers = _cells.read_numbers(cells, log.decimal or ".").values
    if np.isfinite(numbers).all():
        return numbers
    texts = cells.to_pandas()
    readings = [_parse_times(texts, format="ISO8601")]
    if not texts.str.match(r"\d{4}").all():
        readings = [_parse_as_first(texts, day_first) for day_first in (False, True)]
    elif readings[0].isna().any():
        readings.append(_parse_as_first(texts, False))
    ranks = [times.rank().to_numpy() for times in readings if times.notna().all()]
    remedy = "Write times as 2024-01-31 14:05, or as numbers."
    if not ranks:
        row = int(min(readings, key=lambda times: times.isna().sum()).isna().argmax())
        log.sheet.refuse(row, name, f"{show(texts[row])} is not a time. {remedy}")
    if (differs := ranks[0] != ranks[-1]).any():
        row = int(differs.argmax())
        problem = f"in {show(texts[row])}, the day or the month may come first."
        log.sheet.refuse(row, name, f"{problem} {remedy}")
    return ranks[0]


def _parse_as_first(texts: Any, day_first: bool) -> Any:
    """Read all times in the form of the first, so that none swaps day and month."""
    guess = import_extra("pandas.tseries.api", "io").guess_datetime_format
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        form = guess(texts[0], dayfirst=day_first)
    if form is None or "%b" in form.lower():
        # Only a month's name settles the order row by row.
        is_named = texts.str.contains(r"[A-Za-z]{3}")
        times = _parse_times(texts.where(is_named), format="mixed")
        return times if is_named.all() else _parse_short(texts, day_first)
    return _parse_times(texts, format=form)


def _parse_short(texts: Any, day_first: bool) -> Any:
    """Read the forms that spreadsheets write and pandas does not guess."""
    texts = texts.str.replace(r"[-.](?=\d)", "/", n=2, regex=True)
    day = "%d/%m/" if day_first else "%m/%d/"
    clocks = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
    forms = [day + year + clock for year in ("%y", "%Y") for clock in clocks]
    readings = (_parse_times(texts, format=form) for form in forms)
    return min(readings, key=lambda times: times.isna().sum())


def _parse_times(texts: Any, format: str) -> Any:
    pandas = import_extra("pandas", "io")
    return pandas.to_datetime(texts, format=format, errors="coerce", utc=True)
