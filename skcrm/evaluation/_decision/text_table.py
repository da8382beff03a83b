"""Small tables of text, for a terminal and for a page."""

from html import escape
from typing import NamedTuple

from skcrm._base.formatting import printable


class Table(NamedTuple):
    """Rows of text under a header. The first column holds the rows' names."""

    header: list[str]
    rows: list[list[str]]

    def as_text(self) -> str:
        """Return aligned lines."""
        lines = [list(map(printable, line)) for line in [self.header, *self.rows]]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        return "\n".join(
            "  ".join(["", name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
            for name, *cells in lines
        )

    def as_html(self) -> str:
        """Return a table element."""

        def line(tag: str, cells: list[str]) -> str:
            inner = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)
            return f"<tr>{inner}</tr>"

        body = "".join(line("td", row) for row in self.rows)
        return f"<table>{line('th', self.header)}{body}</table>"
