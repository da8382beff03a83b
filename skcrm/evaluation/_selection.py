"""Judging policies on held-out rows, doubly robustly."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from skcrm._base.typing import Array
from skcrm._nuisance.ridge import LossTable
from skcrm._optim.block import Block
from skcrm._risks.doubly_robust import doubly_robust_terms
from skcrm._risks.effective_size import effective_size
from skcrm._risks.label_weights import low_order_weights
from skcrm._risks.ratio import ratio_estimate, ratio_sums

# Scores are multiplied by this: close to the most likely action, which is what
# predict serves, but with less variance.
_SHARPNESS = 4
# The second-order weights count half when they rest on this many effective rows.
_HALF_TRUSTED_ROWS = 10


class Evidence(NamedTuple):
    """What each held-out row says of one policy."""

    modelled: Array
    residuals: Array
    weights: Array
    pair_weights: Array
    row_weight: Array
    repeats: Array


class HeldOut:
    """Rows with standardised losses, and a loss model that has not seen them."""

    def __init__(self, block: Block, table: LossTable, logger: Array) -> None:
        self._block, self._table = block, table
        self._indicators = block.space.indicators(block.codes)
        self._residuals = block.losses - table.expected(block.space, self._indicators)
        self._logger_chances = self._label_chances(self._probabilities(logger))

    def evidence(self, coef: Array) -> Evidence:
        """Return what the rows say of the policy `coef`."""
        block, probabilities = self._block, self._probabilities(_SHARPNESS * coef)
        if block.space.n_choices > 1:
            # A log has no propensity for a single label, so the logger's copy gives it.
            chances = self._label_chances(probabilities)
            weights, pairs = low_order_weights(chances / (self._logger_chances + 1e-12))
        else:
            chances = block.space.probability_of(probabilities, block.codes)
            weights = chances * np.exp(-np.maximum(block.log_propensities, -700))
            pairs = np.zeros(len(block))
        ones = np.ones(len(block))
        return Evidence(
            self._table.expected(block.space, probabilities),
            self._residuals,
            weights,
            pairs,
            ones if block.row_weight is None else block.row_weight,
            ones if block.repeats is None else block.repeats,
        )

    def _probabilities(self, coef: Array) -> Array:
        scores = self._block.scores(coef.astype(self._block.features.dtype))
        return self._block.space.probabilities(scores.astype(np.float64))

    def _label_chances(self, probabilities: Array) -> Array:
        return np.where(self._indicators, probabilities, 1 - probabilities)


class Verdict(NamedTuple):
    """A policy's estimated risk, in standard deviations of the loss, and its parts."""

    risk: float
    modelled: float
    #: The standard error of the difference from the first policy.
    std_error: float
    mean_weight: float
    effective_sample_size: float


def judge(evidence: Iterable[Iterable[Evidence]]) -> list[Verdict]:
    """Return a verdict on each policy, given its evidence from every fold."""
    pooled = [
        Evidence(*map(np.concatenate, zip(*folds, strict=True))) for folds in evidence
    ]
    baseline = _terms(pooled[0], _weights(pooled[0]))
    verdicts = []
    for rows in pooled:
        weights, mass = _weights(rows), rows.repeats * rows.row_weight
        terms = _terms(rows, weights)
        _, error = ratio_estimate(
            ratio_sums(terms - baseline, rows.row_weight, rows.repeats)
        )
        total, squares = mass @ weights, (mass * rows.row_weight) @ weights**2
        verdicts.append(
            Verdict(
                rows.repeats @ terms / mass.sum(),
                mass @ rows.modelled / mass.sum(),
                error,
                total / mass.sum(),
                effective_size(total, squares),
            )
        )
    return verdicts


def _weights(rows: Evidence) -> Array:
    n_rows = rows.repeats.sum()
    noise = rows.repeats @ rows.pair_weights**2 / n_rows**2
    weights = rows.weights + rows.pair_weights / (1 + _HALF_TRUSTED_ROWS * noise)
    return np.clip(weights, -np.sqrt(n_rows), np.sqrt(n_rows))


def _terms(rows: Evidence, weights: Array) -> Array:
    # Weights are scaled down to a mean of 1 but never up, so a policy that avoids the
    # logged actions is judged by the model and not by a few lucky rows.
    mean_weight = np.average(weights, weights=rows.repeats * rows.row_weight)
    weights = weights / max(mean_weight, 1)
    return doubly_robust_terms(weights, rows.residuals, rows.modelled, rows.row_weight)[
        0
    ]
