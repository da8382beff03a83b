"""What all results share: they print well and turn into JSON."""

import math
import textwrap
from collections.abc import Iterable
from dataclasses import asdict
from html import escape
from typing import Any


class Report:
    """Base of the result classes, which are frozen dataclasses."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain values that `json.dumps` accepts.

        Returns
        -------
        dict
            JSON has no infinity, so an infinite number becomes None.
        """
        fields: Any = self
        return _plain(asdict(fields))

    def _layout(self) -> tuple[str, dict[str, str], Iterable[str]]:
        """Return a headline, labelled figures and remarks."""
        raise NotImplementedError

    def __repr__(self) -> str:
        headline, figures, remarks = self._layout()
        width = max(map(len, figures))
        lines = [f"  {label:<{width}}  {text}" for label, text in figures.items()]
        lines += [
            textwrap.fill(remark, 80, initial_indent="  * ", subsequent_indent="    ")
            for remark in remarks
        ]
        return "\n".join([headline, *lines])

    def _repr_html_(self) -> str:
        headline, figures, remarks = self._layout()
        left = 'style="text-align: left"'
        rows = "".join(
            f"<tr><th {left}>{escape(label)}</th><td {left}>{escape(text)}</td></tr>"
            for label, text in figures.items()
        )
        items = "".join(f"<li>{escape(remark)}</li>" for remark in remarks)
        return f"<b>{escape(headline)}</b><table>{rows}</table><ul>{items}</ul>"


def format_interval(value: float, lower: float, upper: float, level: float) -> str:
    """Show a value and its interval, with the digits that the width warrants."""
    width = upper - lower
    digits = max(2 - math.floor(math.log10(width)), 0) if 0 < width < math.inf else 4
    shown = [f"{number:.{min(digits, 12)}f}" for number in (value, lower, upper)]
    return f"{shown[0]}, {100 * level:g}% interval [{shown[1]}, {shown[2]}]"


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return None if isinstance(value, float) and not math.isfinite(value) else value
