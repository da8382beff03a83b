"""A judged policy as one HTML page, which needs no other file.

Its reader has to decide, and may never have heard of importance weights.
"""

import base64
import io
import warnings
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import Any

from skcrm._base.extras import import_extra
from skcrm._base.files import atomic_path
from skcrm._base.formatting import format_share
from skcrm._cli.explain import Explanation
from skcrm._cli.verdict import Judged, LogInOutcome
from skcrm._data.candidates import features_of
from skcrm._estimators.tree import column_names
from skcrm.evaluation import LogReport
from skcrm.evaluation._decision.importance import decision_changes
from skcrm.evaluation._decision.sentences import Wording
from skcrm.evaluation._decision.text_table import Table
from skcrm.plotting import ActionDisplay, BudgetDisplay, TreeDisplay, WeightDisplay

_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 42em; margin: 1.5em auto;
        padding: 0 1em; overflow-wrap: anywhere; color: #1a1a1a; background: white }}
h1 {{ font-size: 1.1em; color: #555 }}
h2 {{ font-size: 1.25em; margin: 1.8em 0 .4em }}
.finding {{ font-size: 1.2em }}
.doubts {{ background: #fff4d6; border-left: 4px solid #d99a00; padding: .1em 1em }}
.diagnostics {{ font-size: .9em; color: #444; border-top: 1px solid #ccc;
                margin-top: 3em }}
table {{ border-collapse: collapse; width: 100%; margin: .8em 0;
         font-variant-numeric: tabular-nums }}
th, td {{ text-align: right; padding: .3em 0 .3em .7em;
          border-bottom: 1px solid #e4e4e4; overflow-wrap: break-word }}
th {{ font-weight: normal; color: #555 }}
tr > :first-child {{ text-align: left; padding-left: 0; overflow-wrap: anywhere }}
pre {{ overflow-x: auto; background: #f5f5f5; padding: .8em }}
img {{ max-width: 100%; width: 36em }}
@media (max-width: 30em) {{ table {{ font-size: .85em }} }}
</style>
</head>
<body>
<h1>{title}</h1>
{body}
</body>
</html>
"""
_LOGGER = "the current system"
_MOST_FEATURES, _LEAST_CHANGE = 8, 0.02
_MOST_LEAVES_DRAWN = 8


def write_page(
    path: Path,
    title: str,
    judged: Judged,
    explanation: Explanation,
    audit: LogReport,
    setup: list[str],
) -> None:
    """Write the page. `setup` says in a few lines how the model was made."""
    words = Wording(judged.report, _LOGGER)
    parts = [
        *_finding(words, explanation, audit),
        *_who_gets_what(words),
        *_single_actions(words, judged),
        *(_rule(explanation) if explanation.tree else _features(judged)),
        *(_budget(explanation, judged) if explanation.budget else []),
        *_segments(words),
        *_diagnostics(judged, audit, setup),
    ]
    page = _PAGE.format(title=escape(title), body="\n".join(parts))
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="backslashreplace")


def _finding(
    words: Wording, explanation: Explanation, audit: LogReport
) -> Iterable[str]:
    yield f'<p class="finding">{escape(" ".join(explanation.finding(words)))}</p>'
    verdict, against = words.headline()
    yield f"<p><b>{verdict}</b>{against}, which made the decisions in the log.</p>"
    found = [*words.doubts(), audit.problems.get("disagreement", "")]
    if doubts := [doubt for doubt in dict.fromkeys(found) if doubt]:
        paragraphs = "".join(map(_paragraph, doubts))
        yield f'<div class="doubts"><p><b>Reasons for doubt</b></p>{paragraphs}</div>'


def _who_gets_what(words: Wording) -> Iterable[str]:
    if (table := words.shares()).rows:
        yield "<h2>Who gets what</h2>"
        yield table.as_html()


def _single_actions(words: Wording, judged: Judged) -> Iterable[str]:
    has_actions = bool(judged.report.action_risks)
    yield f"<h2>{'Against single actions' if has_actions else 'The outcome'}</h2>"
    yield _paragraph(
        f"These are estimates from {len(judged.feedback):,} logged decisions. Each "
        "interval shows how far the truth may lie from its estimate. A difference is "
        "shown to be real only if its interval excludes 0."
    )
    ax = _new_axes(4.8, 0.8 + 0.4 * len(words.estimates()))
    ActionDisplay(judged.report, logger_name=_LOGGER).plot(ax)
    yield _picture(ax, "The figures of the next table, with their intervals")
    yield words.outcomes().as_html()
    yield words.differences().as_html()
    yield from map(_paragraph, words.remarks())


def _rule(explanation: Explanation) -> Iterable[str]:
    yield "<h2>The rule</h2>"
    yield explanation.rule().as_html()
    if (sql := explanation.sql) is None:
        return
    tree = explanation.tree
    if 1 < tree.n_leaves_ <= _MOST_LEAVES_DRAWN:
        names, classes = column_names(tree), tree.classes_
        display = TreeDisplay(tree.tree_, feature_names=names, classes=classes)
        yield _picture(display.plot(_new_axes(*display.size)).ax_, "The rule as a tree")
    yield f"<details><summary>As SQL</summary><pre>{escape(sql)}</pre></details>"


def _features(judged: Judged) -> Iterable[str]:
    if not hasattr(features_of(judged.X), "columns"):
        return
    changes = decision_changes(judged.policy, judged.X)
    rows = [[n, format_share(s)] for n, s in changes.items() if s >= _LEAST_CHANGE]
    yield "<h2>The features that matter most</h2>"
    if not rows:
        yield _paragraph("No feature makes much difference to the preferred action.")
        return
    yield _paragraph(
        "Shuffling a feature's values changes this share of the decisions."
    )
    yield Table(["Feature", "Decisions changed"], rows[:_MOST_FEATURES]).as_html()


def _budget(explanation: Explanation, judged: Judged) -> Iterable[str]:
    yield "<h2>The budget</h2>"
    yield _paragraph("The comparisons above take no account of costs.")
    yield _paragraph(explanation.budget.outlook())
    ax = _new_axes(4.8, 3.3)
    report, X, feedback = judged.report, judged.X, judged.feedback
    named: Any = {
        "outcome": report.outcome,
        "higher_is_better": report.higher_is_better,
    }
    BudgetDisplay.from_estimator(
        judged.policy, X, feedback, ax=ax, **named, **judged.options
    )
    yield _picture(ax, "The outcome at each budget, targeted and at random")
    yield _paragraph(
        "The solid line spends each budget on those who should gain most, and the band "
        "is its interval. The dashed line hands out the same actions at random."
    )


def _segments(words: Wording) -> Iterable[str]:
    if (table := words.segments()).rows:
        yield "<h2>By segment</h2>"
        yield _paragraph(
            f"The policy against {_LOGGER}. The intervals are wider, because one of "
            "many segments may stand out by luck."
        )
        yield table.as_html()


def _diagnostics(judged: Judged, audit: LogReport, setup: list[str]) -> Iterable[str]:
    yield '<div class="diagnostics"><h2>Diagnostics</h2><h3>The model</h3>'
    yield from map(_paragraph, setup)
    yield "<h3>The log</h3>"
    yield LogInOutcome(audit, judged.report)._repr_html_()
    yield "<h3>Weights</h3>"
    yield _paragraph(
        "A logged decision counts for more, the more often the policy would make it "
        f"and the less often {_LOGGER} did. That ratio is its importance weight. The "
        "estimates are fragile if much of the weight lies on few rows."
    )
    ax = _new_axes(5.6, 3.4)
    slates: Any = {name: judged.options.get(name) for name in ("assume", "logger")}
    WeightDisplay.from_estimator(
        judged.policy, judged.X, judged.feedback, ax=ax, **slates
    )
    yield _picture(ax, "A histogram of the rows' weights") + "</div>"


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _new_axes(width: float, height: float) -> Any:
    # Not through pyplot, which would look for a screen.
    figure = import_extra("matplotlib.figure", "plot").Figure
    return figure(figsize=(width, height), layout="constrained").subplots()


def _picture(ax: Any, description: str) -> str:
    buffer = io.BytesIO()
    # A letter that the font lacks is drawn as a box; the tables have it.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        ax.figure.savefig(buffer, format="png", dpi=180)
    data = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">'
