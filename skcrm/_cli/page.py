"""The result of `learn` as one HTML page, which needs no other file."""

import argparse
import base64
import io
from html import escape
from typing import Any

from skcrm._base.extras import import_extra
from skcrm._base.files import atomic_path
from skcrm.evaluation import Comparison, LogReport
from skcrm.plotting import RiskDisplay, WeightDisplay

_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 46em; margin: 2em auto;
        padding: 0 1em; overflow-wrap: anywhere }}
th {{ font-weight: normal; color: #555; padding-right: 1.5em }}
img {{ max-width: 100% }}
</style>
</head>
<body>
<h1>{title}</h1>
{body}
</body>
</html>
"""
_WEIGHTS = (
    "A held-out row's weight is the policy's probability of the logged action over the "
    "logger's. The estimate is fragile if much of the weight lies on few rows."
)


def write_page(
    args: argparse.Namespace,
    report: LogReport,
    setup: list[str],
    result: Comparison,
    remarks: list[str],
    held_out: tuple[Any, Any, Any],
) -> None:
    """Write the page. `held_out` is the model, with the rows that judged it."""
    risks, weights = _new_axes(2.2), _new_axes(3.6)
    RiskDisplay({"policy": result.policy}, logger=result.baseline).plot(risks)
    WeightDisplay.from_estimator(*held_out, ax=weights)
    parts = [
        result._repr_html_(),
        *map(_paragraph, remarks),
        _picture(risks, "The risks of the logger and the policy, with intervals"),
        "<h2>Weights</h2>",
        _paragraph(_WEIGHTS),
        _picture(weights, "A histogram of the held-out rows' weights"),
        "<h2>The model</h2>",
        *map(_paragraph, setup),
        "<h2>The log</h2>",
        report._repr_html_(),
    ]
    title = escape(f"A policy from {', '.join(path.name for path in args.log)}")
    page = _PAGE.format(title=title, body="\n".join(parts))
    with atomic_path(args.report) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="backslashreplace")


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _new_axes(height: float) -> Any:
    # Not through pyplot, which would look for a screen.
    figure = import_extra("matplotlib.figure", "plot").Figure
    return figure(figsize=(6.4, height), layout="constrained").subplots()


def _picture(ax: Any, description: str) -> str:
    buffer = io.BytesIO()
    ax.figure.savefig(buffer, format="png", dpi=150)
    data = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">'
