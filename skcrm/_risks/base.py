"""What every estimator of a policy's risk offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.blocks import Blocks
from skcrm._risks.ratio import Terms, bessel_factor, moments_of, ratio_estimate
from skcrm._risks.rows import WeightedRows
from skcrm._risks.summary import Summary

_STEP = 1e-5


@dataclass(frozen=True)
class Risk(ABC):
    """A formula and its setting. `adapt` fills in what the data decide."""

    name: ClassVar[str]
    #: What users call `threshold`. By default it is the level at which weights clip.
    setting: ClassVar[str | None] = "M"
    #: Whether the rows must come with modelled losses.
    needs_model: ClassVar[bool] = False
    #: Whether multiplying all weights by one number changes nothing.
    self_normalised: ClassVar[bool] = False

    threshold: Any = None
    #: Taken off the estimate while summing, or the sums of squares would cancel.
    centre: float = 0.0
    n_rows: float = 0.0

    @abstractmethod
    def terms(self, rows: WeightedRows) -> Terms:
        """Return the numerators and denominators of rows whose weights are `tamed`."""

    def derivatives(self, rows: WeightedRows, terms: Terms) -> list[Any]:
        """Return each term's derivative in the row's log-weight, or None if it is 0.

        Training needs them. Override these central differences for speed.
        """
        up, down = (
            np.array(self.terms(replace(rows, weights=rows.weights * np.exp(step))))
            for step in (_STEP, -_STEP)
        )
        return list((up - down) / (2 * _STEP))

    def tamed(self, weights: Array) -> Array:
        """Return the weights as the threshold leaves them."""
        if self.setting != "M" or self.threshold is None:
            return weights
        return np.minimum(weights, self.threshold)

    def strongest_weight(self, largest: float) -> float:
        """Return the weight, up to `largest`, that moves the estimate the most."""
        return min(largest, self.settings.get("M", np.inf))

    def bias(self, max_weight: float) -> str | None:
        """Name what biases the estimate, beyond what fades as the log grows."""
        if max_weight > self.settings.get("M", np.inf):
            return f"clipping the weights above M={self.threshold:.3g}"
        return None

    def adapt(self, blocks: Blocks, summary: Summary) -> Self:
        """Return this risk, made ready for one policy on one log."""
        return replace(self, centre=summary.mean_loss, n_rows=summary.n_rows)

    @property
    def settings(self) -> dict[str, float]:
        """The threshold in force, by name."""
        if self.setting is None or self.threshold is None:
            return {}
        return {self.setting: float(self.threshold)}

    @property
    def notes(self) -> list[str]:
        """What a reader of the estimate should know of the settings."""
        return []

    @property
    def error_factor(self) -> float:
        """Bessel's factor for a plain mean; the paper's equation 8 has none."""
        return 1.0 if self.self_normalised else bessel_factor(self.n_rows)

    def centred_terms(self, rows: WeightedRows) -> Array:
        """Return the terms of rows with raw weights, with `centre` taken off."""
        terms = np.array(self.terms(replace(rows, weights=self.tamed(rows.weights))))
        terms[0] -= self.centre * terms[1]
        return terms

    def moments(self, rows: WeightedRows) -> Array:
        """Return the sums that `estimate` needs. Those of blocks add up."""
        return moments_of(self.centred_terms(rows), rows.repeats)

    def estimate(self, moments: Array) -> tuple[float, float]:
        """Return the risk and its standard error."""
        risk, error = ratio_estimate(moments)
        return self.centre + risk, error * self.error_factor

    def with_least_error(self, thresholds: list[float], blocks: Blocks) -> Self:
        """Minimise variance plus squared distance from the first, unbiased, choice."""
        risks = [replace(self, threshold=threshold) for threshold in thresholds]
        moments = blocks.reduce(lambda rows: np.array([r.moments(rows) for r in risks]))
        values, errors = np.transpose([self.estimate(each) for each in moments])
        return risks[np.argmin(errors**2 + (values - values[0]) ** 2)]
