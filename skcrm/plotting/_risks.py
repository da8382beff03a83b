"""Several policies' risks beside the logger's."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from skcrm._data import Feedback
from skcrm.evaluation import RiskEstimate, estimate_risk
from skcrm.plotting._axes import axes_or_new

# The options of `estimate_risk` that also mean something for the logger.
_LOGGER_OPTIONS = ("confidence", "loss_range", "sample_weight", "groups")


class RiskDisplay:
    """Estimated risks with their intervals, one line a policy.

    Intervals that overlap may still hide a clear difference, since the policies share
    their noise. For a verdict, use :func:`skcrm.evaluation.compare`.

    Parameters
    ----------
    estimates : dict of RiskEstimate
        By the policies' names.
    logger : RiskEstimate, default=None
        The logger's own risk, drawn as a band behind the others.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(
        self,
        estimates: Mapping[str, RiskEstimate],
        *,
        logger: RiskEstimate | None = None,
    ) -> None:
        self.estimates = estimates
        self.logger = logger

    @classmethod
    def from_estimator(
        cls,
        policies: Any,
        X: Any,
        feedback: Feedback,
        *,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Estimate the risks of policies and of the logger, and draw them.

        Parameters
        ----------
        policies : dict or policy
            Policies by name, or a single one.
        X, feedback
            As in :func:`skcrm.evaluation.estimate_risk`.
        ax : matplotlib Axes, default=None
            Where to draw. By default a new figure.
        **options
            Passed to :func:`skcrm.evaluation.estimate_risk`.

        Returns
        -------
        RiskDisplay
        """
        if not isinstance(policies, Mapping):
            policies = {"policy": policies}
        estimates = {
            name: estimate_risk(policy, X, feedback, **options)
            for name, policy in policies.items()
        }
        shared = {key: options[key] for key in _LOGGER_OPTIONS if key in options}
        logger = estimate_risk(None, None, feedback, **shared)
        return cls(estimates, logger=logger).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the stored numbers.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default a new figure.

        Returns
        -------
        RiskDisplay
        """
        lines = [(name, each, "C0") for name, each in self.estimates.items()]
        if self.logger is not None:
            lines.insert(0, ("logger", self.logger, "dimgray"))
        if not lines:
            raise ValueError("There is nothing to draw. Pass at least one estimate.")
        ax = axes_or_new(ax, (6.4, 1.2 + 0.4 * len(lines)))
        for row, (_, each, color) in enumerate(lines):
            draw_interval(ax, row, each.risk, each.lower, each.upper, color)
        if self.logger is not None and np.isfinite(self.logger.upper):
            ax.axvspan(self.logger.lower, self.logger.upper, color="0.9", zorder=0)
        levels = "/".join(sorted({f"{100 * e.confidence:g}%" for _, e, _ in lines}))
        ax.set_yticks(range(len(lines)), [str(name) for name, _, _ in lines])
        ax.set(
            ylim=(len(lines) - 0.5, -0.5),
            xlabel=f"Estimated risk with {levels} interval (lower is better)",
        )
        self.ax_, self.figure_ = ax, ax.figure
        return self


def draw_interval(
    ax: Any, row: int, value: float, lower: float, upper: float, color: str
) -> None:
    """Draw a point on its interval, or on a dotted line if that has no end."""
    ax.plot(value, row, "o", color=color)
    if np.isfinite([lower, upper]).all():
        ax.hlines(row, lower, upper, color=color, linewidth=2)
    else:
        ax.axhline(row, color=color, linestyle=":")
