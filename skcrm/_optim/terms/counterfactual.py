"""A counterfactual risk plus λ standard errors: POEM, Norm-POEM and DR-POEM."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._optim.block import Block
from skcrm._risks.base import Risk
from skcrm._risks.ratio import count_terms, moments_of, ratio_bound, term_gradients
from skcrm._risks.rows import WeightedRows

# A risk that cannot rescale its weights must keep their squares from overflowing.
_LARGEST_PLAIN_WEIGHT = 1e30


@dataclass
class WeightedSums:
    """A risk's moments, with the weights divided by ``exp(log_scale)``.

    The last of the `values` is the sum of the modelled losses.
    """

    values: Array
    log_scale: float

    def __add__(self, other: "WeightedSums") -> "WeightedSums":
        degrees = np.full(len(self.values), 2)
        degrees[: count_terms(self.values[:-1])], degrees[-1] = 1, 0
        top = max(self.log_scale, other.log_scale)
        mine, theirs = (
            part.values * np.exp(degrees * (part.log_scale - top))
            for part in (self, other)
        )
        return WeightedSums(mine + theirs, top)


@dataclass
class Counterfactual:
    """``estimate + lam · standard error`` of the losses, with weights clipped at `M`.

    `risk` knows its number of rows. If the blocks have `values`, those are a loss
    model's effects and the losses are its residuals; the model's mean under the policy
    is then added.
    """

    risk: Risk
    M: float
    lam: float
    mass: float
    curvature: float = 0.05
    fixed_slopes = None

    def forward(self, block: Block, scores: Array) -> tuple[WeightedSums, Any]:
        log_weights, gradient = block.space.log_likelihood(scores, block.codes)
        log_weights = log_weights - block.log_propensities
        clipped = np.minimum(log_weights, self._log_limit)
        log_scale = clipped.max() if self.risk.self_normalised else 0.0
        terms = self.risk.terms(_weighted(block, np.exp(clipped - log_scale)))
        modelled = 0.0
        if block.values is not None:
            expected = block.space.row_sums(
                _probabilities(block, gradient) * block.values
            )
            modelled = (block.mass * expected).sum()
        sums = np.append(moments_of(terms, block.repeats), modelled)
        return WeightedSums(sums, log_scale), (clipped, gradient)

    def total(self, sums: WeightedSums) -> tuple[float, tuple[Array, float]]:
        lam = self.lam * self.risk.error_factor
        bound, on_moments = ratio_bound(sums.values[:-1], lam)
        return bound + sums.values[-1] / self.mass, (on_moments, sums.log_scale)

    def backward(self, block: Block, memo: Any, slopes: tuple[Array, float]) -> Array:
        (clipped, gradient), (on_moments, log_scale) = memo, slopes
        # Under stale slopes, a mini-batch's weights may have outgrown the scale.
        rows = _weighted(block, np.exp(np.minimum(clipped - log_scale, 70)))
        terms = self.risk.terms(rows)
        outer = term_gradients(terms, on_moments)
        pairs = zip(outer, self.risk.derivatives(rows, terms), strict=True)
        on_log_weight: Any = sum(a * b for a, b in pairs if b is not None)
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
        limit = np.inf if self.risk.self_normalised else _LARGEST_PLAIN_WEIGHT
        return np.log(min(self.M, limit))


def _weighted(block: Block, weights: Array) -> WeightedRows:
    return WeightedRows(weights, block.losses, block.row_weight)


def _probabilities(block: Block, log_likelihood_gradient: Array) -> Array:
    return block.space.indicators(block.codes) - log_likelihood_gradient
