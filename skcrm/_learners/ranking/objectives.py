"""The counterfactual objectives that a log's columns allow."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.blocks import LocalBlocks
from skcrm._learners.ranking.blend import Blend
from skcrm._optim.block import Block
from skcrm._optim.losses import LossSummary
from skcrm._optim.minimisers import FullBatch
from skcrm._optim.penalties.l2 import L2
from skcrm._optim.problem import Problem
from skcrm._optim.terms import Term
from skcrm._optim.terms.counterfactual import Counterfactual
from skcrm._optim.terms.slotwise import Slotwise
from skcrm._risks import SNIPS
from skcrm._spaces.ranking.assumptions import SlateWeights

METHOD = FullBatch(max_iter=10, tol=1e-3)
# With this penalty, noise alone moves the scores by a fraction of their spread.
_STRENGTH = 1.0


@dataclass
class Variant:
    """A policy whose scores are ``own · start + features @ coef``.

    `start` is the loss model's scores. `fit` gives `coef` for some rows of the log.
    """

    name: str
    own: float
    fit: Callable[[Array], Array]


def whole_slates(problem: Problem, weights: SlateWeights, logger: Array) -> Variant:
    """Return Norm-POEM on whole slates, which starts from the logger's copy."""
    log = replace(problem.whole, losses=weights.feedback.row_losses)
    log.losses = LossSummary.of(LocalBlocks(log)).standardise(log.losses)
    n_rows = problem.n_rows
    term = Counterfactual(SNIPS(n_rows=n_rows), np.sqrt(n_rows), 1.0, problem.mass)
    return Variant("whole slates", 0.0, partial(_fit, problem, log, term, logger))


def by_conditionals(
    problem: Problem, weights: SlateWeights, blend: Blend, start: Array
) -> Variant:
    """Return the objective in which each slot chooses below the logged slots above.

    If only the slate has a loss, each slot answers for its whole residual.
    """
    residuals = weights.residuals(blend.losses) * weights.space.is_filled
    logarithms = np.log(weights.feedback.slot_propensities)
    log = replace(problem.whole, losses=residuals, log_propensities=logarithms)
    return _slotwise("conditional", problem, log, blend.effects, blend, weights, start)


def by_marginals(
    problem: Problem, weights: SlateWeights, blend: Blend, start: Array
) -> Variant:
    """Return the objective whose effects are corrected by marginal weights."""
    space, codes = weights.space, problem.whole.codes
    table = np.zeros(blend.losses.effects.shape)
    inverse = np.minimum(1 / weights.feedback.slot_marginals, np.sqrt(problem.n_rows))
    corrections = (inverse * weights.residuals(blend.losses))[space.is_filled]
    table[space.entries(codes)[space.is_filled], space.is_filled.nonzero()[1]] = (
        corrections
    )
    return _corrected("marginal", problem, table, blend, weights, start)


def by_pseudo_inverse(
    problem: Problem, weights: SlateWeights, blend: Blend, start: Array
) -> Variant:
    """Return the objective whose effects are corrected by the pseudo-inverse."""
    limit = np.sqrt(problem.n_rows)
    residuals = weights.space.per_entry(weights.residuals(blend.losses).sum(axis=1))
    table = weights.pseudo_inverse.clip(-limit, limit) * residuals
    return _corrected("pseudo-inverse", problem, table, blend, weights, start)


def _corrected(
    name: str,
    problem: Problem,
    corrections: Array,
    blend: Blend,
    weights: SlateWeights,
    start: Array,
) -> Variant:
    """Minimise the effects, plus corrections for each candidate in each slot.

    Those depend on the logged slate, so the slots above are the start's instead.
    """
    discounts, codes = blend.discounts, weights.space.top(start)
    effects = blend.effects + corrections @ discounts / (discounts @ discounts)
    nothing = np.zeros(codes.shape)
    log = replace(problem.whole, codes=codes, losses=nothing, log_propensities=nothing)
    return _slotwise(name, problem, log, effects, blend, weights, start)


def _slotwise(
    name: str,
    problem: Problem,
    log: Block,
    effects: Array,
    blend: Blend,
    weights: SlateWeights,
    start: Array,
) -> Variant:
    squares = (weights.residuals(blend.losses) ** 2).sum(axis=1)
    noise = np.sqrt(log.mass @ squares / problem.mass) or 1.0
    values = np.column_stack([start, effects / noise])
    log = replace(log, losses=log.losses / noise, values=values)
    term = Slotwise(blend.discounts, np.sqrt(problem.n_rows), problem.mass)
    return Variant(name, 1.0, partial(_fit, problem, log, term, problem.zeros()))


def _fit(problem: Problem, log: Block, term: Term, start: Array, rows: Array) -> Array:
    size = float(np.linalg.norm(problem.geometry.variances)) or 1.0
    penalty = L2(_STRENGTH * size / np.sqrt(problem.n_rows), problem.units, start[:-1])
    training = LocalBlocks(log.take(rows))
    return problem.minimise(term, training, penalty, start, METHOD).coef
