"""A policy beside the logger and each single action."""

import textwrap
from typing import Any, Self

from skcrm._base.formatting import printable
from skcrm._data import Feedback
from skcrm.evaluation import PolicyReport, policy_report
from skcrm.evaluation._decision.sentences import Wording
from skcrm.plotting._axes import axes_or_new
from skcrm.plotting._risks import draw_interval


class ActionDisplay:
    """The outcome of giving each action to all, beside the policy's and the logger's.

    With many actions, it shows the leading ones. Intervals that overlap may still
    hide a clear difference, since they share their noise: see the report's verdicts.

    Parameters
    ----------
    report : PolicyReport
        From :func:`skcrm.evaluation.policy_report`.
    logger_name : str, default="the logger"
        What to call the logger.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(
        self, report: PolicyReport, *, logger_name: str = "the logger"
    ) -> None:
        self.report = report
        self.logger_name = logger_name

    @classmethod
    def from_estimator(
        cls, policy: Any, X: Any, feedback: Feedback, *, ax: Any = None, **options: Any
    ) -> Self:
        """Judge a policy and the single actions on a log, and draw them.

        Parameters
        ----------
        policy, X, feedback
            As in :func:`skcrm.evaluation.policy_report`.
        ax : matplotlib Axes, default=None
            Where to draw. By default a new figure.
        **options
            Passed to :func:`skcrm.evaluation.policy_report`, such as `outcome` and
            `higher_is_better`.

        Returns
        -------
        ActionDisplay
        """
        return cls(policy_report(policy, X, feedback, **options)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the stored numbers.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default a new figure.

        Returns
        -------
        ActionDisplay
        """
        words = Wording(self.report, self.logger_name)
        estimates = words.estimates()
        ax = axes_or_new(ax, (6.4, 1.2 + 0.4 * len(estimates)))
        for row, each in enumerate(estimates.values()):
            figures = words.outcome.interval(each.risk, each.lower, each.upper)
            color = "C0" if row == 0 else "dimgray" if row == 1 else "C1"
            draw_interval(ax, row, *figures, color)
            if row == 0:
                ax.axvline(figures[0], color=color, linewidth=0.8, alpha=0.4)
        names = [textwrap.fill(printable(name), 20, max_lines=2) for name in estimates]
        # A user's "$5 - $10" is no formula.
        ax.set_yticks(range(len(names)), names, parse_math=False)
        ax.set_ylim(len(names) - 0.5, -0.5)
        ax.set_xlabel(words.outcome.label, parse_math=False)
        self.ax_, self.figure_ = ax, ax.figure
        return self
