"""Finding a table's header and separator, and its columns by name."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, count, zip_longest
from typing import NamedTuple

from skcrm._base.wording import argument
from skcrm.io._faults import show
from skcrm.io._table.cells import GAPS, unescape

#: How many lines may stand above the header, the header included.
HEAD_LINES = 100
UNNAMED = "Unnamed: "

_SEPARATORS = ",;\t|"
_PLAIN = re.compile(r'-?[\d.]+(,\d+)?|""')
# Amounts and dates too: all that is unlikely as a column's name.
_NUMERIC = re.compile(r"\W*\d[\d\W]*([eE][+-]?\d+)?")


class Header(NamedTuple):
    """The column names, and the number of lines that end with them."""

    names: list[str]
    separator: str
    n_lines: int


def find_header(lines: list[str], wanted: Sequence[str], source: str) -> Header | None:
    """Return the row that has most of the wanted names, else the first below titles."""
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.I) if lines else None
    separators = declared[1] if declared else _possible_separators(lines)
    tables = [_split(lines, separator)[bool(declared) :] for separator in separators]
    tables = sorted(filter(None, tables), key=_agreement, reverse=True)
    if not tables:
        return None
    return choose_header(tables, wanted, source)


def choose_header(
    tables: list[list[Header]], wanted: Sequence[str], source: str
) -> Header:
    """Return the header among the ways to cut the first rows, the likeliest first."""
    best = max(chain.from_iterable(tables), key=partial(count_found, wanted))
    if not count_found(wanted, best):
        best, is_sure = _below_titles(tables[0])
        # With wanted names, the error about a missing column says more.
        if not (is_sure or wanted):
            text = show(best.separator.join(best.names))
            raise ValueError(
                f"{source}, line {best.n_lines}: {text} may be the header, or a row "
                "below it. Remove any title and name every column, or pass the columns "
                f"to read as {argument('features')}."
            )
    names = best.names[: _width(best.names)]
    for i in range(len(names)):
        # pandas writes this name itself when it saves its index a second time.
        spare = (f"{UNNAMED}{i}{f'.{n}' if n else ''}" for n in count())
        names[i] = names[i] or next(name for name in spare if name not in names)
    return best._replace(names=names)


def count_found(wanted: Sequence[str], row: Header) -> int:
    """Count the wanted names in a row."""
    return len(set(map(_fold, wanted)).intersection(map(_fold, row.names)))


def header_rows(rows: Iterable[tuple[int, list[str]]], separator: str) -> list[Header]:
    """Return the numbered rows that are not empty, as possible headers."""
    tidy = ((n, [unescape(cell.strip()) for cell in cells]) for n, cells in rows)
    return [Header(names, separator, n) for n, names in tidy if any(names)]


def find_column(wanted: str, names: Sequence[str], source: str) -> int:
    """Return the position of a column, whatever its letter case and spacing."""
    found = matches(wanted, names)
    if len(found) > 1:
        raise ValueError(
            f"{source} has {len(found)} columns named {wanted!r}. Rename all but one."
        )
    if not found:
        raise ValueError(
            f"{source} has no column {wanted!r}. "
            f"Its columns are: {list_columns(names)}."
        )
    return found[0]


def list_columns(names: Sequence[str]) -> str:
    """Return column names for a message."""
    return ", ".join(map(show, names[:100])) + ", ..." * (len(names) > 100)


def matches(wanted: str, names: Sequence[str]) -> list[int]:
    """Return the positions that a name may mean. An exact spelling goes first."""
    if wanted in names:
        return [i for i, name in enumerate(names) if name == wanted]
    return [i for i, name in enumerate(names) if _fold(name) == _fold(wanted)]


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _width(cells: list[str]) -> int:
    return max((i + 1 for i, cell in enumerate(cells) if cell), default=0)


def _possible_separators(lines: list[str]) -> str:
    """Rule out the comma in a lone column of numbers that have decimal commas."""
    first, *others = [line.strip() for line in lines if line.strip()] or [""]
    is_lone = set(first).isdisjoint(_SEPARATORS) and all(map(_PLAIN.fullmatch, others))
    return ";" if is_lone and any("," in line for line in others) else _SEPARATORS


def _commonest(widths: Iterable[int]) -> tuple[int, int]:
    """Return how many rows have the usual width, and that width."""
    return max((n, width) for width, n in Counter(widths).items())


def _agreement(rows: list[Header]) -> int:
    """Count the rows that are cut alike, with or without their last empty cells."""
    usual = (_commonest(size(row.names) for row in rows) for size in (len, _width))
    return max(n if width > 1 else 0 for n, width in usual)


def _below_titles(rows: list[Header]) -> tuple[Header, bool]:
    """Return the likeliest header, and whether the rows above are surely titles."""
    _, usual = _commonest(_width(row.names) for row in rows)
    wide = [i for i, row in enumerate(rows) if _width(row.names) >= usual]
    full = next((i for i in wide if all(rows[i].names[1:usual])), wide[0])
    for i in wide[0], full:
        if full == 0 or _tops_numbers(rows[i:]):
            return rows[i], True
    are_titles = all(2 * sum(map(bool, row.names)) <= usual for row in rows[:full])
    has_numbers = any(map(_NUMERIC.fullmatch, rows[full].names))
    return rows[full], full == wide[0] and are_titles and not has_numbers


def _tops_numbers(rows: list[Header]) -> bool:
    """Tell whether the first row has a word above a column of numbers."""
    for column in zip_longest(*(row.names for row in rows), fillvalue=""):
        name, *cells = ("" if cell.lower() in GAPS else cell for cell in column)
        below = set(cells) - {"", name}
        is_word = name and not _NUMERIC.fullmatch(name)
        if is_word and below and all(map(_NUMERIC.fullmatch, below)):
            return True
    return False


def _split(lines: list[str], separator: str) -> list[Header]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):  # Reported when the rows are read.
        for cells in reader:
            rows += header_rows([(reader.line_num, cells)], separator)
    return rows
