"""The order of a column of times. Where two readings differ, neither is taken."""

from typing import Any, NoReturn

import numpy as np

from skcrm._base.typing import Array
from skcrm.io._faults import show
from skcrm.io._log.decision_cells import DecisionCells
from skcrm.io._table import cells as _cells
from skcrm.io._table.arrow import pd

_MONTHS = ("%m/%Y", "%Y/%m")
_YEAR_LAST = r"^(0?[1-9]|1[0-2]|[0-3]?\d[0-3]\d)(19|20)\d\d$"
_DATE = r"\d\d?[-/. ] ?(?:\d\d?|[A-Za-z]{3,9})[-/. ] ?(?:\d{4}|\d\d?)"
_CLOCK = r"\d+:[\d:.]+( ?[+-]\d+:?\d+)?"
_ORDERS = ("%d/%m/%Y", "%m/%d/%Y", "%d/%b/%Y", "%d/%m/%y", "%m/%d/%y", "%d/%b/%y")
_YEAR_FIRST = ("%y/%m/%d", "%y/%b/%d")
_DECADE = np.timedelta64(3653, "D")


def read_times(table: DecisionCells, name: str, decimal: str) -> Array:
    """Return a number for each decision, which rises with time."""
    cells, rows = table.filled(name)
    texts = cells.to_pandas()

    def refuse(is_bad: Any, problem: str) -> NoReturn:
        row = int(is_bad.argmax())
        remedy = "Write times as 2024-01-31 14:05, or as numbers."
        table.sheet.refuse(rows[row], name, f"{show(texts[row])} {problem}. {remedy}")

    if texts.str.fullmatch(r"\d\d?[-/.,](19|20)\d\d|(19|20)\d\d[.,]\d\d?").all():
        for months in (_parse(_slashed(texts), form) for form in _MONTHS):
            if months.notna().all():
                return months.rank().to_numpy()
    numbers = _cells.read_numbers(cells, decimal).values
    if np.isfinite(numbers).all():
        # As numbers, 31012024 and 31.01 would come after 01022024 and 01.02.
        is_date = _cells.has(cells, r"^0\d[.,]") | _cells.has(cells, _YEAR_LAST).all()
        if is_date.any():
            refuse(is_date, "may be a number or a date")
        return numbers
    readings = _readings(texts)
    days = texts.str.replace(_CLOCK, "", regex=True)
    lacks_year = (days.str.count(r"\d+") < 2) & ~days.str.contains(r"\d{4}")
    if (lacks_year := lacks_year & texts.str.contains(r"\d")).any():
        refuse(lacks_year, "has no year, or one that may be a day")
    ranks = [times.rank().to_numpy() for times in readings if times.notna().all()]
    if not ranks:
        refuse(max(readings, key=lambda times: times.count()).isna(), "is not a time")
    if (differs := np.ptp(ranks, axis=0) > 0).any():
        refuse(differs, "is in doubt: the year, the day or the month may come first")
    return ranks[0]


def _readings(texts: Any) -> list[Any]:
    """Return the times in each order that they may have, with NaT where it fails."""
    parts = texts.str.extract(rf"^(|.*?\s)({_DATE})(?![\d:]),?(.*)")
    if parts[1].isna().all() or texts.str.contains(r"[A-Za-z]{3}\W\d{4}").all():
        # A leading year or a month's name settles the order row by row.
        is_settled = texts.str.contains(r"^\d{4}|[A-Za-z]{3}.*\d")
        return [_parse(texts.where(is_settled), "mixed")]
    clocks = _parse("1970-01-01 " + (parts[0] + parts[2]).str.strip(), "mixed")
    days, hours = _slashed(parts[1]), clocks - pd.Timestamp(0, tz="UTC")
    readings = [_parse(days, form) + hours for form in _ORDERS]
    spans = [times.max() - times.min() for times in readings if times.notna().all()]
    for times in (_parse(days, form) + hours for form in _YEAR_FIRST):
        # Days that are taken for years scatter a log over decades.
        if not spans or times.max() - times.min() <= max(_DECADE, *spans):
            readings.append(times)
    return readings


def _slashed(texts: Any) -> Any:
    short = texts.str.replace(r"([A-Za-z]{3})[A-Za-z]+", r"\1", regex=True)
    return short.str.replace(r"[-.,/ ]+", "/", regex=True)


def _parse(texts: Any, form: str) -> Any:
    return pd.to_datetime(texts, format=form, errors="coerce", utc=True)
