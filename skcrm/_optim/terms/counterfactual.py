"""A counterfactual risk plus λ standard errors: POEM, Norm-POEM and DR-POEM."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._optim.block import Block
from skcrm._risks.ips import ips_terms
from skcrm._risks.ratio import bessel_factor, ratio_bound, ratio_row_slopes, ratio_sums
from skcrm._risks.snips import snips_terms

# The degree in the weights of the ratio's five sums, and of the model's.
_DEGREES = np.array([1, 1, 2, 2, 2, 0])
# IPS cannot rescale its weights, and their squares must not overflow.
_LARGEST_IPS_WEIGHT = 1e30


@dataclass
class WeightedSums:
    """Six sums, taken with the weights divided by ``exp(log_scale)``."""

    values: Array
    log_scale: float

    def __add__(self, other: "WeightedSums") -> "WeightedSums":
        top = max(self.log_scale, other.log_scale)
        mine, theirs = (
            part.values * np.exp(_DEGREES * (part.log_scale - top))
            for part in (self, other)
        )
        return WeightedSums(mine + theirs, top)


@dataclass
class Counterfactual:
    """``estimate + lam · standard error`` of the losses, with weights clipped at `M`.

    If the blocks have `values`, those are a loss model's effects and the losses are
    its residuals; the model's mean under the policy is then added.
    """

    self_normalised: bool
    M: float
    lam: float
    n_rows: float
    mass: float
    curvature: float = 0.05
    fixed_slopes = None

    def forward(self, block: Block, scores: Array) -> tuple[WeightedSums, Any]:
        log_weights, gradient = block.space.log_likelihood(scores, block.codes)
        log_weights = log_weights - block.log_propensities
        clipped = np.minimum(log_weights, self._log_limit)
        log_scale = clipped.max() if self.self_normalised else 0.0
        a, b = self._terms(block, np.exp(clipped - log_scale))
        modelled = 0.0
        if block.values is not None:
            expected = block.space.row_sums(
                _probabilities(block, gradient) * block.values
            )
            modelled = (block.mass * expected).sum()
        sums = np.append(ratio_sums(a, b, block.repeats), modelled)
        return WeightedSums(sums, log_scale), (clipped, gradient)

    def total(self, sums: WeightedSums) -> tuple[float, tuple[Array, float]]:
        lam = self.lam * (1 if self.self_normalised else bessel_factor(self.n_rows))
        bound, slopes = ratio_bound(sums.values[:5], lam)
        return bound + sums.values[5] / self.mass, (slopes, sums.log_scale)

    def backward(self, block: Block, memo: Any, slopes: tuple[Array, float]) -> Array:
        (clipped, gradient), (ratio_slopes, log_scale) = memo, slopes
        # Under stale slopes, a mini-batch's weights may have outgrown the scale.
        a, b = self._terms(block, np.exp(np.minimum(clipped - log_scale, 70)))
        on_a, on_b = ratio_row_slopes(a, b, ratio_slopes)
        on_log_weight = on_a * a + on_b * b if self.self_normalised else on_a * a
        on_log_weight *= clipped < self._log_limit
        if block.repeats is not None:
            on_log_weight *= block.repeats
        space, dtype = block.space, gradient.dtype
        if block.values is None:
            gradient *= space.per_entry(on_log_weight.astype(dtype, copy=False))
            return gradient
        total = space.expectation_gradient(
            _probabilities(block, gradient), block.values
        )
        total *= space.per_entry(block.mass / self.mass)
        total += gradient * space.per_entry(on_log_weight)
        return total

    @property
    def _log_limit(self) -> float:
        return np.log(
            self.M if self.self_normalised else min(self.M, _LARGEST_IPS_WEIGHT)
        )

    def _terms(self, block: Block, weights: Array) -> tuple[Array, Array]:
        terms = snips_terms if self.self_normalised else ips_terms
        return terms(weights, block.losses, block.row_weight)


def _probabilities(block: Block, log_likelihood_gradient: Array) -> Array:
    return block.space.indicators(block.codes) - log_likelihood_gradient
