"""Weighing the members by their tables for held-out rows.

Least squares on the logged losses gives a loss model and a start, from which DR-POEM
moves the weights. A weight multiplies a member's effects scaled to unit spread.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from skcrm._base.typing import Array
from skcrm._learners.stack.prediction import combine
from skcrm._optim.block import Block
from skcrm._optim.losses import count_rows_and_mass
from skcrm._optim.solvers import lbfgs
from skcrm._optim.terms import Term
from skcrm._optim.terms.counterfactual import Counterfactual
from skcrm._optim.terms.likelihood import Likelihood
from skcrm._risks import SNIPS
from skcrm._spaces import LossTable
from skcrm.evaluation._selection import HeldOut, Standing, judge_policies

# The spread of the start's scores, at which a draw is nearly always the best action.
_SHARPNESS = 6.0
# The penalty on leaving the start, in units of (choices + 1) / rows.
_TOWARD_START = 10.0
# The start leans to the logger by this share of the noise in the least squares.
_TOWARD_LOGGER = 0.5
# A member with less than this share of the weight is dropped.
_LEAST_SHARE = 0.03


class LossBlend(NamedTuple):
    """The arguments of `combine`, and the table that they give on held-out rows."""

    factors: Array
    baseline_factor: float
    intercept: float
    table: LossTable


@dataclass
class Blender:
    """Held-out rows with standardised losses, and the members' tables for them."""

    log: Block
    tables: list[LossTable]

    @cached_property
    def spreads(self) -> Array:
        """How far each member's effects vary over the actions of a row."""
        return np.array([self._spread(table.effects) for table in self.tables])

    def regress(self, members: Array, baseline: Array, logger: Array) -> LossBlend:
        """Fit the losses by some of the members, with factors that are not negative.

        Contrasts with the logger's mean get their own factors, so that a member earns
        no weight by predicting what the action does not change.
        """
        log, space = self.log, self.log.space
        tables = [self.tables[member] for member in members]
        indicators, columns = space.indicators(log.codes), [baseline, -baseline]
        for table in tables:
            level = table.expected(space, logger)
            columns += [table.expected(space, indicators) - level, level]
        design, shares = np.column_stack(columns), log.mass / log.mass.sum()
        means, mean_loss = shares @ design, shares @ log.losses
        design -= means
        scales = np.sqrt(shares @ design**2)
        scales[scales < 1e-6] = np.inf
        design *= np.sqrt(shares)[:, None] / scales
        y = np.sqrt(shares) * (log.losses - mean_loss)
        contrasts = range(2, len(scales), 2)
        solution = _sparse_fit(design, y, contrasts, self._n_rows) / scales
        factors, on_baseline = solution[2:].reshape(-1, 2), solution[0] - solution[1]
        intercept = mean_loss - means @ solution
        offset = intercept + on_baseline * baseline
        table = combine(tables, factors, offset, space, logger)
        return LossBlend(factors, on_baseline, intercept, table)

    def minimise_risk(self, model: LossBlend, logger_index: int | None) -> Array:
        """Return the weights, given the blend of all members."""
        log, space = self.log, self.log.space
        logged = model.table.expected(space, space.indicators(log.codes))
        start = model.factors[:, 0] * self.spreads
        if logger_index is not None:
            noise = np.sqrt(len(start) / self._n_rows) * np.std(log.losses - logged)
            start[logger_index] += (
                _TOWARD_LOGGER * noise * min(self.spreads[logger_index], 1)
            )
        if not start.any():
            start = 1.0 * (self.spreads > 0)
        start *= _SHARPNESS / (self._spread(self.scores(start)) or 1)
        rows = replace(log, losses=log.losses - logged, values=model.table.effects)
        n_rows, mass = count_rows_and_mass(log)
        term = Counterfactual(SNIPS(n_rows=n_rows), np.sqrt(n_rows), 1.0, mass)
        return self._minimise(term, rows, start)

    def maximise_likelihood(self) -> Array:
        """Return the weights under which true labels are likeliest."""
        start = (self.spreads > 0) / len(self.tables)
        return self._minimise(Likelihood(self.log.mass.sum()), self.log, start)

    def judge(self, weights: Array, model: LossTable, logger: Any) -> list[Standing]:
        """Return the standing of each member alone, and then that of the stack."""
        held_out = HeldOut(self.log, model, logger, self._n_rows)
        policies = [weights, *(_SHARPNESS * np.eye(len(weights)))]
        distributions = (self.log.space.distribution(self.scores(w)) for w in policies)
        stack, *members = judge_policies([held_out.weigh(d)] for d in distributions)
        return [*members, stack]

    def factors(self, weights: Array) -> Array:
        """Return what the weights multiply each member's own effects by."""
        return weights / np.where(self.spreads > 0, self.spreads, np.inf)

    def scores(self, weights: Array) -> Array:
        """Return the scores of the policy that has these weights."""
        scores = np.zeros(self.tables[0].effects.shape)
        for factor, table in zip(self.factors(weights), self.tables, strict=True):
            if factor:
                scores -= factor * table.effects
        return scores

    def _minimise(self, term: Term, rows: Block, start: Array) -> Array:
        """Minimise near `start`, and again without the members that get no weight."""
        alpha = _TOWARD_START * (rows.space.n_choices + 1) / self._n_rows
        # Scaled to unit spread, a useless member would let the solver chase noise.
        is_kept = _has_weight(start)

        def function(weights: Array) -> tuple[float, Array]:
            sums, memo = term.forward(rows, self.scores(weights))
            value, slopes = term.total(sums)
            entries = term.backward(rows, memo, slopes)
            pulls = [np.einsum("ij,ij", entries, t.effects) for t in self.tables]
            offsets = weights - start
            gradient = alpha * offsets - self.factors(np.array(pulls))
            return value + alpha / 2 * offsets @ offsets, is_kept * gradient

        weights = start
        while True:
            weights = lbfgs.minimise(
                function, is_kept * weights, max_iter=30, tol=1e-4
            ).coef
            is_heavy = _has_weight(weights)
            if is_heavy.sum() == is_kept.sum():
                return weights
            if not is_heavy.any():
                return is_kept * start
            is_kept = is_heavy

    def _spread(self, effects: Array) -> float:
        space, effects = self.log.space, effects.astype(np.float64)
        uniform = np.broadcast_to(space.uniform(), effects.shape)
        variances = space.row_sums(
            effects * space.expectation_gradient(uniform, effects)
        )
        variance = np.average(variances, weights=self.log.mass) / space.n_choices
        return float(np.sqrt(variance)) if variance > 1e-12 else 0.0

    @property
    def _n_rows(self) -> float:
        return count_rows_and_mass(self.log)[0]


def _sparse_fit(design: Array, y: Array, optional: range, n_rows: float) -> Array:
    """Fit factors that are not negative, without the optional columns that add noise.

    Those are removed one by one for as long as Akaike's criterion falls.
    """
    width = design.shape[1]
    # A little ridge settles the factors of members that say the same.
    ridge = np.eye(width, width + 1) / np.sqrt(n_rows + 100)
    reduced: Any = np.linalg.qr(np.vstack([np.c_[design, y], ridge]), mode="r")

    def fit(removed: set[int]) -> tuple[Array, float]:
        is_used = ~np.isin(np.arange(width), list(removed))
        return nnls(reduced[:, :-1] * is_used, reduced[:, -1])

    removed: set[int] = set()
    while True:
        factors, error = fit(removed)
        removed |= {column for column in optional if not factors[column]}
        errors = {c: fit(removed | {c})[1] for c in optional if c not in removed}
        if len(errors) < 2 or min(errors.values()) ** 2 > error**2 * (1 + 2 / n_rows):
            return factors
        removed.add(min(errors, key=errors.__getitem__))


def _has_weight(weights: Array) -> Array:
    weights = weights.clip(0)
    return weights > min(_LEAST_SHARE * weights.sum(), weights.max() / 2)
