"""Risk and mean weight over a search's grid of M and λ."""

from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from skcrm._base.extras import import_extra
from skcrm._base.parameters import check_option
from skcrm._base.typing import Array
from skcrm._data import Feedback
from skcrm._risks.summary import summarise
from skcrm.evaluation._weighing import weigh
from skcrm.plotting._axes import axes_or_new


class SearchDisplay:
    """Two heat maps over M × λ: the held-out risk, and the training mean weight Ŝ.

    An Ŝ far from 1 shows propensity overfitting. The best cell is framed.

    Parameters
    ----------
    M_values, lam_values : list
        The grid's rows and columns.
    risks, mean_weights : ndarray of shape (len(M_values), len(lam_values))
        NaN where the search tried nothing or the fit failed; a risk is infinite
        where the held-out rows could not judge the policy.

    Attributes
    ----------
    axes_ : pair of matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(
        self, *, M_values: Any, lam_values: Any, risks: Any, mean_weights: Any
    ) -> None:
        self.M_values = M_values
        self.lam_values = lam_values
        self.risks = risks
        self.mean_weights = mean_weights

    @classmethod
    def from_estimator(
        cls,
        search: Any,
        X: Any,
        feedback: Feedback,
        *,
        scorer: str = "score",
        n_jobs: int | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw a finished search. A search keeps no Ŝ, so each cell is fitted again.

        Parameters
        ----------
        search : fitted GridSearchCV or RandomizedSearchCV
            Over `M` and `lam`, of a learner or a pipeline's step. If it varied more,
            each cell shows its best candidate.
        X : array-like, sparse matrix or Candidates
            The contexts that it was fitted to.
        feedback : Feedback
            The feedback that it was fitted to.
        scorer : str, default="score"
            Which one to show, if the search had several.
        n_jobs : int, default=None
            How many fits run at once.
        ax : pair of matplotlib Axes, default=None
            Where to draw. By default a new figure.

        Returns
        -------
        SearchDisplay
        """
        check_is_fitted(search, "cv_results_")
        results, prefix = search.cv_results_, "mean_test_"
        names = [key.removeprefix(prefix) for key in results if key.startswith(prefix)]
        check_option("scorer", scorer, names)
        scores, candidates = results[prefix + scorer], results["params"]
        M_values, rows = _axis(candidates, "M")
        lam_values, columns = _axis(candidates, "lam")
        # In rising order of score, so that each cell is left with its best.
        best = {
            (rows[k], columns[k]): k for k in np.argsort(scores) if ~np.isnan(scores[k])
        }
        weights = Parallel(n_jobs)(
            delayed(_mean_weight)(search.estimator, candidates[k], X, feedback)
            for k in best.values()
        )
        risks, mean_weights = np.full((2, len(M_values), len(lam_values)), np.nan)
        for (cell, k), weight in zip(best.items(), weights, strict=True):
            risks[cell], mean_weights[cell] = -scores[k], weight
        return cls(
            M_values=M_values,
            lam_values=lam_values,
            risks=risks,
            mean_weights=mean_weights,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the stored numbers.

        Parameters
        ----------
        ax : pair of matplotlib Axes, default=None
            Where to draw. By default a new figure.

        Returns
        -------
        SearchDisplay
        """
        risks, weights = np.asarray(self.risks), np.asarray(self.mean_weights)
        size = 2 + 1.4 * max(risks.shape[1], 3), 1.3 + 0.5 * risks.shape[0]
        axes = axes_or_new(ax, size, n_panels=2)
        if np.shape(axes) != (2,):
            raise ValueError("ax must be two axes, as from plt.subplots(1, 2).")
        self._panel(axes[0], "Held-out risk", risks, risks, cmap="viridis_r")
        # White at 1, and saturated at a tenth and at ten times that.
        shades = np.log10(weights.clip(0.1, 10))
        title = "Mean weight Ŝ in training"
        self._panel(axes[1], title, weights, shades, cmap="RdBu_r", vmin=-1, vmax=1)
        if np.isfinite(risks).any():
            row, column = np.unravel_index(np.nanargmin(risks), risks.shape)
            frame = import_extra("matplotlib.patches", "plot").Rectangle
            corner = column - 0.5, row - 0.5
            for panel in axes:
                panel.add_patch(frame(corner, 1, 1, fill=False, color="red", lw=2.5))
        self.axes_, self.figure_ = axes, axes[0].figure
        return self

    def _panel(
        self, ax: Any, title: str, values: Array, shades: Array, **style: Any
    ) -> None:
        image = ax.imshow(shades, origin="lower", aspect="auto", **style)
        for (row, column), value in np.ndenumerate(values):
            if not np.isnan(value):
                is_dark = np.isfinite(value) and _is_dark(image, shades[row, column])
                text = f"{value:.3g}" if np.isfinite(value) else "no\noverlap"
                color = "white" if is_dark else "black"
                ax.text(column, row, text, ha="center", va="center", color=color)
        ax.set_xticks(range(len(self.lam_values)), map(_label, self.lam_values))
        ax.set_yticks(range(len(self.M_values)), map(_label, self.M_values))
        ax.set(xlabel="λ", ylabel="M", title=title)


def _axis(candidates: list[dict[str, Any]], name: str) -> tuple[list[Any], list[int]]:
    """Return a parameter's distinct values in order, and each candidate's place."""
    values = []
    for params in candidates:
        found = [v for key, v in params.items() if key.rpartition("__")[2] == name]
        if len(found) != 1:
            raise ValueError(
                f"Each candidate must set {name} once, but one is {params}. Search "
                "over both M and lam; a list of one value will do."
            )
        values += found
    distinct = sorted(set(values), key=lambda value: (isinstance(value, str), value))
    return distinct, [distinct.index(value) for value in values]


def _mean_weight(
    estimator: Any, params: dict[str, Any], X: Any, feedback: Feedback
) -> float:
    model = clone(estimator).set_params(**clone(params, safe=False)).fit(X, feedback)
    blocks = weigh({"policy": model}, X, feedback, greedy=(False,))
    return summarise(blocks).mean_weight


def _is_dark(image: Any, shade: Any) -> bool:
    return bool(np.dot(image.to_rgba(shade)[:3], (0.3, 0.6, 0.1)) < 0.5)


def _label(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, Real) else str(value)
