"""Telling a file's format from its first lines."""

import re
from itertools import islice
from pathlib import Path

from skcrm._base.text_files import WORKBOOK_START, open_bytes, read_lines
from skcrm.io._table.arrow_files import ARROW_STARTS
from skcrm.io._table.header import HEAD_LINES
from skcrm.io._table.json_lines import is_json

_DSJSON_KEY = re.compile('"(_multi|_label_cost|_label)"', re.IGNORECASE)
_VW_LINE = re.compile(r"([^|,;]*\s)?\||\d+:[^|;]*\||\d+:\S+:\S+\s*$")
# A tag that touches the bar looks like a table's first cell, but these do not.
_SHARED_OR_LABEL = re.compile(r"(shared|\d+:[^\s:|]+:[^\s|]+)\s[^|]*\|")
_TAG_AND_FEATURE = re.compile(r"[^|,;\s]+\|\S*\s+\S")


def tell_format(path: Path, *, expect_vw: bool = False) -> str:
    """Return "table", "vw" or "dsjson". `expect_vw` settles what fits the first two."""
    if path.is_dir():
        return "table"
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} can be read only once. Save it as a file first.")
    with open_bytes(path) as stream:
        if stream.peek(8).startswith((*ARROW_STARTS, WORKBOOK_START)):
            return "table"
        lines = islice(read_lines(stream, str(path)), HEAD_LINES)
        head = [line.lstrip("\ufeff") for _, line in lines if line.strip()]
    if any(map(_DSJSON_KEY.search, head)):
        return "dsjson"
    is_vw = sum(bool(_VW_LINE.match(line)) for line in head) > len(head) / 2
    if any(map(_SHARED_OR_LABEL.match, head)):
        is_vw |= sum("|" in line for line in head) > len(head) / 2
    if expect_vw and head:
        is_vw |= all(_VW_LINE.match(s) or _TAG_AND_FEATURE.match(s) for s in head)
    return "vw" if is_vw and not is_json(head) else "table"
