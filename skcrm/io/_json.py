"""One JSON object per line, within a limit on nesting."""

import json
import re
from collections.abc import Callable
from itertools import accumulate
from typing import Any, TypeAlias

from skcrm.io._faults import LineError, show

#: An object is a tuple of (key, value), so that a repeated key is not lost.
Pairs: TypeAlias = tuple[tuple[str, Any], ...]

MAX_NESTING = 100

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')


def make_decoder(number: Callable[[str], Any]) -> json.JSONDecoder:
    """Return a decoder that gives objects as pairs, and numbers through `number`."""
    return json.JSONDecoder(
        object_pairs_hook=tuple,
        parse_float=number,
        parse_int=number,
        parse_constant=number,
    )


def parse_object(line: str, decoder: json.JSONDecoder) -> Pairs:
    """Return the object that a line holds."""
    line = line.strip()
    if not line.startswith("{"):
        raise LineError(
            "not a JSON object",
            f"got {show(line)}. Write one object per line, not an array of them.",
        )
    if line.count("{") + line.count("[") > MAX_NESTING and _depth(line) > MAX_NESTING:
        raise LineError("nested too deeply", f"the limit is {MAX_NESTING} levels.")
    try:
        return decoder.decode(line)
    except json.JSONDecodeError as error:
        raise LineError(
            "invalid JSON",
            f"{error.msg.removesuffix(' at')} at column {error.colno}. Is the line cut "
            "short? Write one whole object a line, with no comma after the last item.",
        ) from None


def _depth(line: str) -> int:
    brackets = re.findall(r"[][{}]", _STRING.sub("", line))
    return max(accumulate((1 if b in "[{" else -1 for b in brackets), initial=0))
