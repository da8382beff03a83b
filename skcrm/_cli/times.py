"""The order of a column of times. Where two readings differ, neither is taken."""

import warnings
from typing import Any, NoReturn

import numpy as np

from skcrm._base.extras import import_extra
from skcrm._base.typing import Array
from skcrm.io._faults import show
from skcrm.io._table import cells as _cells
from skcrm.io._table.sheet import Sheet

_MONTH, _YEAR = r"(?P<month>0?[1-9]|1[0-2])", r"(?P<year>(?:19|20)\d\d)"
_MONTHLY = (f"^{_MONTH}[-/.,]{_YEAR}$", f"^{_YEAR}[.,]{_MONTH}$")
_YEAR_LAST = rf"^(0?[1-9]|1[0-2]|[0-3]?\d[0-3]\d){_YEAR}$"
_SHORT_DATE = r"^(\d\d)([-/. ](?:\d\d?|[A-Za-z]{3})[-/. ])(\d\d?)\b"
_DECADE = np.timedelta64(3653, "D")


def read_times(sheet: Sheet, name: str, cells: Any, decimal: str) -> Array:
    """Return numbers that rise with time."""
    texts = cells.to_pandas()

    def refuse(is_bad: Any, problem: str) -> NoReturn:
        row = int(is_bad.argmax())
        remedy = "Write times as 2024-01-31 14:05, or as numbers."
        sheet.refuse(row, name, f"{show(texts[row])} {problem}. {remedy}")

    for form in _MONTHLY:
        if _cells.has(cells, form).all():
            parts = texts.str.extract(form).astype(int)
            return (12 * parts["year"] + parts["month"]).to_numpy()
    numbers = _cells.read_numbers(cells, decimal).values
    if np.isfinite(numbers).all():
        # As numbers, 31012024 and 31.01 would come after 01022024 and 01.02.
        is_date = _cells.has(cells, r"^0\d[.,]") | _cells.has(cells, _YEAR_LAST).all()
        if is_date.any():
            refuse(is_date, "may be a number or a date")
        return numbers
    readings = _readings(texts)
    ranks = [times.rank().to_numpy() for times in readings if times.notna().all()]
    if not ranks:
        refuse(max(readings, key=lambda times: times.count()).isna(), "is not a time")
    n_parts = texts.str.replace(r"\d+:.*", "", regex=True).str.count(r"\d+")
    if (lacks_year := (n_parts < 2) & ~texts.str.contains(r"\d{4}")).any():
        refuse(lacks_year, "has no year, or one that may be a day")
    if (differs := np.ptp(ranks, axis=0) > 0).any():
        refuse(differs, "is in doubt: the year, the day or the month may come first")
    return ranks[0]


def _readings(texts: Any) -> list[Any]:
    """Return the times in each order that they may have, with NaT where it fails."""
    if texts.str.match(r"\d{4}").all():
        iso = _parse_times(texts, format="ISO8601")
        return [iso, _parse_as_first(texts, False)] if iso.isna().any() else [iso]
    readings = [_parse_as_first(texts, day_first) for day_first in (False, True)]
    if texts.str.match(_SHORT_DATE).all():
        swapped = texts.str.replace(_SHORT_DATE, r"\3\2\1", regex=True)
        year_first = _parse_as_first(swapped, True)
        spans = [times.max() - times.min() for times in readings if times.notna().all()]
        # Days that are taken for years scatter a log over decades.
        if not spans or year_first.max() - year_first.min() <= max(_DECADE, *spans):
            readings.append(year_first)
    return readings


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
