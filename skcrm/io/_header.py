"""Finding a table's header and separator, and its columns by name."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from skcrm.io._cells import unescape
from skcrm.io._faults import show

#: How many lines may stand above the header, the header included.
HEAD_LINES = 100
UNNAMED = "Unnamed: "

_SEPARATORS = ",;\t|"


class Header(NamedTuple):
    """The column names, and the number of lines that end with them."""

    names: list[str]
    separator: str
    n_lines: int


def find_header(lines: list[str], wanted: Sequence[str]) -> Header | None:
    """Return the row that has most of the wanted names, else the first full row."""
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.I) if lines else None
    keys = {_fold(name) for name in wanted}
    best, best_score = None, (0, 0, False, 0)
    for separator in declared[1] if declared else _SEPARATORS:
        rows = _split(lines, separator)[bool(declared) :]
        widths = Counter(_width(row.names) for row in rows)
        usual = max(widths, key=lambda width: (widths[width], width), default=0)
        for row in rows:
            is_full = _width(row.names) >= usual and all(row.names[1:usual])
            n_found = len(keys.intersection(map(_fold, row.names)))
            # The right separator cuts most rows alike, into more than one cell.
            agreement = widths[usual] if usual > 1 else 0
            score = (n_found, agreement, is_full or n_found > 0, -row.n_lines)
            if best is None or score > best_score:
                best, best_score = row, score
    if best is None:
        return None
    names = best.names[: _width(best.names)]
    names = [name or f"{UNNAMED}{i}" for i, name in enumerate(names)]
    return best._replace(names=names)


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


def _split(lines: list[str], separator: str) -> list[Header]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):  # Reported when the rows are read.
        for cells in reader:
            names = [unescape(cell.strip()) for cell in cells]
            if any(names):
                rows.append(Header(names, separator, reader.line_num))
    return rows
