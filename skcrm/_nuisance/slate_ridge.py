"""A ridge regression of the losses of slates, which is additive over their slots.

    δ̂(slot j) = intercept_j + discount_j · (f(candidate) + b(context) + u_context)

``f`` is linear in the candidate's features less their mean over the row, and ``b`` is
linear in that mean. A slate's loss is the sum over its slots. ``u`` is a random effect
that all slots of identical contexts share. It keeps an easy query from being credited
to its candidates, and is integrated out by generalised least squares.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from skcrm._base.typing import Array, Matrix
from skcrm._data.candidates import ranges
from skcrm._data.folds import Splits, hash_rows
from skcrm._optim.problem import Problem
from skcrm._spaces import Ragged
from skcrm._spaces.ranking.slates import SlateLosses

# The penalties, as shares of the features' total sum of squares.
_PENALTIES = 10.0 ** np.arange(0, -6.1, -0.5)
_PATIENCE = 2
_MOST_ITERATIONS = 50
# The noise within contexts is estimated only from this many degrees of freedom.
_LEAST_REPEATS = 30


class SlateErrors:
    """The squared error of modelled losses, with intercepts and ``u`` fitted to them.

    *Observations* have a row for each slate, and a column for each slot or a single
    one for the whole slate. `mass` says how much each slate counts.
    """

    def __init__(
        self, losses: Array, is_filled: Array, contexts: Array, mass: Array
    ) -> None:
        self.losses = losses.reshape(len(is_filled), -1)
        self.contexts, self._is_filled = contexts, is_filled
        slots = np.arange(is_filled.shape[1])
        #: The discounts of DCG. Only the order of ``f`` matters, so they may be rough.
        self.discounts = 1 / np.log2(2 + slots)
        self.loadings = self.discounts * is_filled
        self._is_by_slot = self.losses.shape == is_filled.shape
        self.reach = self.observe(1.0)
        # Each slot has an intercept, or else each length of a slate.
        cells = slots if self._is_by_slot else is_filled.sum(axis=1, keepdims=True)
        self._cells = np.broadcast_to(cells, self.losses.shape)
        self._noise_ratio = self._estimate_noise_ratio(mass)

    def observe(self, values: Array | float) -> Array:
        """Return the observations that these values of the slots add up to."""
        by_slot = self.loadings * values
        return by_slot if self._is_by_slot else by_slot.sum(axis=1, keepdims=True)

    def precision(self, errors: Array, mass: Array) -> Array:
        """Return half the gradient of the squared error. It is linear in `errors`."""
        weights = self._weights(mass)
        errors = errors - self._cell_means(weights * errors, weights)
        effects = self.by_context(weights * self.reach * errors) / self.certainty(mass)
        pulls = weights * (errors - self.reach * effects[self.contexts, None])
        return pulls - weights * self._cell_means(pulls, weights)

    def certainty(self, mass: Array) -> Array:
        """Return each context's precision of ``u``, in units of the noise's."""
        return self.by_context(mass[:, None] * self.reach**2) + self._noise_ratio

    def by_context(self, observations: Array) -> Array:
        """Add up the observations of each context."""
        return np.bincount(self.contexts, observations @ np.ones(observations.shape[1]))

    def tabulate(
        self, effects: Array, logged: Array, levels: Array, mass: Array
    ) -> SlateLosses:
        """Return the model with these ``f``, ``f`` in the logged slots, and ``b``."""
        weights = self._weights(mass)
        errors = self.losses - self.observe(logged + levels[:, None])
        intercepts = self._cell_means(weights * errors, weights)
        if not self._is_by_slot:
            intercepts = intercepts / self._is_filled.sum(axis=1, keepdims=True)
        baseline = intercepts * self._is_filled + self.loadings * levels[:, None]
        return SlateLosses(baseline, np.outer(effects, self.discounts))

    def _weights(self, mass: Array) -> Array:
        return mass[:, None] * (self.reach > 0)

    def _cell_means(self, weighted: Array, weights: Array) -> Array:
        cells = self._cells.ravel()
        totals = np.maximum(np.bincount(cells, weights.ravel()), 1e-300)
        return (np.bincount(cells, weighted.ravel()) / totals)[self._cells]

    def _estimate_noise_ratio(self, mass: Array) -> float:
        """Return the noise's variance over that of ``u``, by the method of moments."""
        weights = self._weights(mass)
        losses = self.losses - self._cell_means(weights * self.losses, weights)
        sizes = self.by_context(weights * self.reach**2)
        sums = self.by_context(weights * self.reach * losses)
        sums, sizes = sums[sizes > 0], sizes[sizes > 0]
        between = (sums**2 / sizes).sum()
        n_repeats = np.count_nonzero(weights) - len(sizes)
        if n_repeats < _LEAST_REPEATS:
            return np.inf
        noise = ((weights * losses**2).sum() - between) / n_repeats
        variance = (between - len(sizes) * noise) / sizes.sum()
        return max(noise / variance, 1e-6) if variance > 0 else np.inf


class SlateRidge:
    """The model's design on one log. `coef` has a row for ``f`` and one for ``b``.

    It holds the features of each distinct candidate that was shown, and of each
    distinct context, so a fit never passes over all candidates.
    """

    def __init__(self, problem: Problem) -> None:
        log, space = problem.whole, problem.whole.space
        hashes = hash_rows(log.features)
        context_hashes = space.row_sums(hashes[:, None])
        _, rows, contexts = np.unique(context_hashes, True, True)
        self.errors = SlateErrors(log.losses, space.is_filled, contexts, log.mass)
        entries = space.entries(log.codes)
        keys = hashes[entries] + np.uint64(3) * context_hashes[:, None]
        _, first, items = np.unique(keys, True, True)
        self._items = items.reshape(keys.shape)
        self._item_contexts = contexts[first // space.n_slots]
        #: The stacked candidate that stands for each distinct one.
        self.entries = entries.ravel()[first]
        self._shown = _prepare(problem, log.features[self.entries])
        self._means = _prepare(
            problem, _row_means(log.features, space.candidates, rows)
        )
        self._problem, self._units = problem, problem.geometry.units

    def cross_fit(self, splits: Splits) -> list[Array]:
        """Return each split's `coef`, at the penalty that predicts best."""
        masses = [[self.mass_of(rows) for rows in split] for split in splits]
        size = self._problem.whole.mass @ (self.errors.loadings**2).sum(axis=1)
        top = size * max(self._problem.geometry.variances.sum(), 1e-12)
        best = coefs = [np.zeros((2, len(self._units)))] * len(splits)
        lowest, n_idle = np.inf, 0
        for penalty in top * _PENALTIES:
            error, starts, coefs = 0.0, coefs, []
            for (train, test), start in zip(masses, starts, strict=True):
                coefs.append(self._fit(train, penalty, start))
                errors = self.errors.losses - self._predict(coefs[-1])
                error += np.vdot(errors, self.errors.precision(errors, test))
            n_idle = 0 if error < lowest else n_idle + 1
            if error < lowest:
                best, lowest = coefs, error
            if n_idle == _PATIENCE:
                break
        return best

    def mass_of(self, rows: Array) -> Array:
        """Return the mass of these rows, and 0 for the others."""
        mass = self._problem.whole.mass
        return mass * np.bincount(rows, minlength=len(mass))

    def held_out(self, coefs: list[Array], splits: Splits) -> tuple[Array, Array]:
        """Return each candidate's ``f`` and each row's ``b``, from its own split."""
        log = self._problem.whole
        levels = np.zeros(len(log))
        for coef, (_, test) in zip(coefs, splits, strict=True):
            levels[test] = (self._means @ coef[1])[self.errors.contexts[test]]
        scores = held_out_scores(self._problem, [coef[0] for coef in coefs], splits)
        return log.space.centred(scores), levels

    def targets(self, coef: Array, rows: Array) -> tuple[Array, Array]:
        """Return the ``f`` that would best explain each distinct candidate's losses.

        The other candidates keep their modelled ``f``. The second result is the weight
        of each target, which is 0 if `rows` do not show that candidate.
        """
        errors, mass = self.errors, self.mass_of(rows)
        pulls = errors.precision(errors.losses - self._predict(coef), mass)
        shared = self._by_item(mass[:, None] * errors.reach)
        weights = self._by_item(mass[:, None] * errors.loadings)
        weights -= shared**2 / errors.certainty(mass)[self._item_contexts]
        weights[weights < 1e-9 * mass.max()] = 0
        steps = self._by_item(pulls) / np.where(weights > 0, weights, np.inf)
        centres = (self._means @ coef[0])[self._item_contexts]
        return self._shown @ coef[0] - centres + steps, weights

    def _fit(self, mass: Array, penalty: float, start: Array) -> Array:
        def pull(observations: Array) -> Array:
            pulls = self.errors.precision(observations, mass)
            on_b = self._means.T @ self.errors.by_context(self.errors.reach * pulls)
            on_f = self._shown.T @ self._by_item(pulls) - on_b
            return (np.array([on_f, on_b]) / self._units).ravel()

        def hessian_times(point: Array) -> Array:
            coef = point.reshape(2, -1) / self._units
            return pull(self._predict(coef)) + penalty * point

        point, _ = cg(
            LinearOperator((start.size,) * 2, hessian_times, dtype=float),
            pull(self.errors.losses),
            (start * self._units).ravel(),
            rtol=3e-3,
            maxiter=_MOST_ITERATIONS,
        )
        return point.reshape(2, -1) / self._units

    def _predict(self, coef: Array) -> Array:
        levels = (self._means @ (coef[1] - coef[0]))[self.errors.contexts, None]
        return self.errors.observe((self._shown @ coef[0])[self._items] + levels)

    def _by_item(self, observations: Array) -> Array:
        by_slot = observations * self.errors.loadings
        return np.bincount(self._items.ravel(), by_slot.ravel())


def held_out_scores(problem: Problem, coefs: list[Array], splits: Splits) -> Array:
    """Return ``features @ coef``, with the `coef` of the split that holds a row out."""
    log, table = problem.whole, np.transpose(coefs)
    owners = np.zeros(len(log), dtype=int)
    for number, (_, test) in enumerate(splits):
        owners[test] = number
    scores = log.features @ table.astype(log.features.dtype)
    own = np.take_along_axis(scores, log.space.per_entry(owners), axis=1)[:, 0]
    # No score goes beyond those of ordinary features, or one outlier would decide.
    geometry = problem.geometry
    ends = np.array([geometry.low[:, None] * table, geometry.high[:, None] * table])
    low, high = ends.min(axis=0).sum(axis=0), ends.max(axis=0).sum(axis=0)
    return own.astype(np.float64).clip(low.min(), high.max())


def _row_means(features: Matrix, candidates: Ragged, rows: Array) -> Matrix:
    counts = candidates.counts[rows]
    entries = ranges(candidates.starts[rows], counts)
    shares = np.repeat(1 / counts, counts).astype(features.dtype)
    pointers = np.append(0, counts.cumsum())
    shape = len(rows), features.shape[0]
    return sparse.csr_array((shares, entries, pointers), shape=shape) @ features


def _prepare(problem: Problem, features: Matrix) -> Matrix:
    # One far value would decide a squared error.
    clipped = problem.geometry.clip(replace(problem.whole, features=features))
    return clipped.features.astype(np.float64, copy=False)
