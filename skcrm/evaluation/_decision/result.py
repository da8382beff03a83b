"""The result of `policy_report`."""

import textwrap
from dataclasses import dataclass
from html import escape
from typing import Any

from skcrm._base.formatting import printable
from skcrm.evaluation._decision.sentences import Wording
from skcrm.evaluation._results.base import Report
from skcrm.evaluation._results.comparison import Comparison
from skcrm.evaluation._results.risk_estimate import RiskEstimate


@dataclass(frozen=True, repr=False)
class PolicyReport(Report):
    """What a policy does, and how it compares with the logger and single actions.

    The fields hold risks, so lower is better. Printed, or shown in a notebook, the
    report uses the word and the sign of `outcome`.

    Attributes
    ----------
    versus_logger : Comparison
        The policy against the logger.
    versus_best_action : Comparison or None
        The policy against giving `best_action` to all rows. Its interval allows for
        another action being the best, so its verdict is "better" only if the policy
        beats every single action. None if there are no single actions to judge.
    best_action : object
        The single action of lowest estimated risk, among those with enough rows.
    action_shares : dict
        Each action's share of the policy's decisions.
    action_risks : dict of RiskEstimate
        The risk of giving each action to all rows, for those that the log can judge.
    segments : dict of Comparison
        The policy against the logger in each segment. Their confidence is raised, so
        that all the intervals hold together.
    segment_name : str or None
        The column that the segments come from.
    outcome : str
        What the losses stand for.
    higher_is_better : bool
        Whether they are the negative of that.
    notes : tuple of str
        What was left out, and why. Each comparison has its own caveats.
    """

    __module__ = "skcrm.evaluation"

    versus_logger: Comparison
    versus_best_action: Comparison | None
    best_action: Any
    action_shares: dict[Any, float]
    action_risks: dict[Any, RiskEstimate]
    segments: dict[Any, Comparison]
    segment_name: str | None
    outcome: str
    higher_is_better: bool
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        words = Wording(self)
        return "\n\n".join(as_paragraphs(words, words.finding()))

    def _repr_html_(self) -> str:
        words = Wording(self)
        finding = escape(" ".join(words.finding()))
        tables = "".join(table.as_html() for table in words.tables())
        notes = "".join(f"<li>{escape(note)}</li>" for note in words.notes())
        headline = "".join(words.headline())
        return f"<b>{headline}</b><p>{finding}</p>{tables}<ul>{notes}</ul>"


def as_paragraphs(words: Wording, finding: list[str]) -> list[str]:
    """Return the verdict with its finding and caveats, the tables, and the remarks."""
    head = ["".join(words.headline()), *(_fill(text, "  ") for text in finding)]
    head += [_fill(doubt, "  * ") for doubt in words.doubts()]
    remarks = "\n".join(_fill(remark, "  * ") for remark in words.remarks())
    tables = [table.as_text() for table in words.tables()]
    return ["\n".join(head), *tables, *[remarks] * bool(remarks)]


def _fill(text: str, mark: str) -> str:
    """Wrap a paragraph for a terminal, behind an indent or a bullet."""
    return textwrap.fill(
        printable(text),
        80,
        initial_indent=mark,
        subsequent_indent=" " * len(mark),
        break_on_hyphens=False,
    )
