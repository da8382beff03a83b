"""The distribution of a policy's importance weights."""

from typing import Any, Self

import numpy as np

from skcrm._base.parameters import check_number
from skcrm._base.wrappers import unwrap
from skcrm._data import Feedback
from skcrm._risks.summary import summarise
from skcrm.evaluation._weighing import weigh
from skcrm.plotting._axes import axes_or_new

# Weights this many times below 1 matter to no estimate, and share the first bin.
_NEGLIGIBLE = 1e-4


class WeightDisplay:
    """A histogram of importance weights, with the clipping level M and their mean Ŝ.

    Bars show where the rows are, and a line where the weight is. An estimate is
    fragile if much of the weight lies where there are hardly any rows.

    Parameters
    ----------
    edges : ndarray of shape (n_bins + 1,)
        The bins. The first also holds all smaller weights, and zeros.
    row_shares, weight_shares : ndarray of shape (n_bins,)
        Each bin's share of the rows, and of the total weight.
    mean_weight, effective_sample_size : float
        Of the unclipped weights.
    M : float, default=None
        The clipping level to mark.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(
        self,
        *,
        edges: Any,
        row_shares: Any,
        weight_shares: Any,
        mean_weight: float,
        effective_sample_size: float,
        M: float | None = None,
    ) -> None:
        self.edges = edges
        self.row_shares = row_shares
        self.weight_shares = weight_shares
        self.mean_weight = mean_weight
        self.effective_sample_size = effective_sample_size
        self.M = M

    @classmethod
    def from_estimator(
        cls,
        policy: Any,
        X: Any,
        feedback: Feedback,
        *,
        M: float | None = None,
        greedy: bool = False,
        n_bins: int = 40,
        ax: Any = None,
        assume: str | None = None,
        logger: Any = None,
    ) -> Self:
        """Weigh a log for a policy, and draw the weights.

        Parameters
        ----------
        policy, X, feedback
            As in :func:`skcrm.evaluation.estimate_risk`.
        M : float, default=None
            The clipping level to mark. By default the policy's `M_`, if it has one.
        greedy : bool, default=False
            Weigh for the policy's most likely action.
        n_bins : int, default=40
            The number of bins, equally wide on a logarithmic axis.
        ax : matplotlib Axes, default=None
            Where to draw. By default a new figure.
        assume, logger : default=None
            For slates, as in :func:`skcrm.evaluation.estimate_risk`.

        Returns
        -------
        WeightDisplay
        """
        check_number("n_bins", n_bins, 1, integer=True)
        check_number("M", M, 0, brackets="(]", options=[None])
        blocks = weigh(
            {"policy": policy},
            X,
            feedback,
            greedy=(greedy,),
            assume=assume,
            logger=logger,
        )
        summary = summarise(blocks)
        if summary.max_weight == 0:
            raise ValueError(
                "No overlap: every weight is 0, so there is nothing to draw. Check "
                "that the policy and the log name the actions alike."
            )
        high = 1.1 * summary.max_weight
        low = max(summary.min_weight / 1.1, _NEGLIGIBLE * min(high, 1))
        edges = np.geomspace(low, high, n_bins + 1)

        def histograms(rows: Any) -> Any:
            values, mass = (
                rows.weights.clip(low),
                rows.scaled(np.ones(len(rows.losses))),
            )
            both = mass, mass * rows.weights
            return np.array([np.histogram(values, edges, weights=w)[0] for w in both])

        counts = blocks.reduce(histograms)
        row_shares, weight_shares = counts / counts.sum(axis=1, keepdims=True)
        return cls(
            edges=edges,
            row_shares=row_shares,
            weight_shares=weight_shares,
            mean_weight=summary.mean_weight,
            effective_sample_size=summary.effective_sample_size,
            M=_own_clipping(policy) if M is None else M,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the stored numbers.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default a new figure.

        Returns
        -------
        WeightDisplay
        """
        ax = axes_or_new(ax, (6.4, 3.6))
        ax.stairs(self.row_shares, self.edges, fill=True, alpha=0.5, label="rows")
        ax.stairs(self.weight_shares, self.edges, linewidth=1.5, label="weight")
        label = f"mean weight Ŝ = {self.mean_weight:.3g}"
        ax.axvline(self.mean_weight, color="black", linewidth=1, label=label)
        if self.M is not None and np.isfinite(self.M):
            ax.axvline(self.M, color="C3", linestyle="--", label=f"M = {self.M:.3g}")
        ax.set(
            xscale="log",
            xlabel="Importance weight (the first bin holds all smaller ones)",
            ylabel="Share",
            title=f"Effective sample size {self.effective_sample_size:,.0f}",
        )
        ax.legend()
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _own_clipping(policy: Any) -> float | None:
    """Return the `M_` of the learner inside any searches and pipelines."""
    _, learner = unwrap(policy)
    return getattr(learner, "M_", None)
