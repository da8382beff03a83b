"""The mathematics of the Plackett-Luce distribution.

Each slot draws one of the candidates that are left, by a softmax over their scores.
Equivalently, every candidate has an exponential clock with the rate ``exp(score)``,
and the slate lists them in the order in which the clocks ring.
"""

import numpy as np

from skcrm._base.typing import Array
from skcrm._spaces.ragged import Ragged

# Stands in for the score of what is not on offer, where -inf would give NaN.
_ABSENT = -1e300
# A candidate that trails by more than this overtakes with a chance below 1e-15.
_WIDEST_GAP = 35.0
# The quadrature's partial products are held for this many values at once.
_VALUES_AT_ONCE = 2**19


class SlotChoices:
    """The softmax of each slot, given that the slots above hold those of `codes`.

    `scores` has one value per candidate. `codes` has the shape (n_rows, n_slots): the
    candidates, counted from each row's first one and padded with -1. Every method
    takes one pass over the candidates, however many slots there are.
    """

    def __init__(self, candidates: Ragged, scores: Array, codes: Array) -> None:
        self._candidates, self._is_filled = candidates, codes >= 0
        self._shown = (candidates.starts[:, None] + codes)[self._is_filled]
        others = scores.astype(np.float64)
        shown = self.by_slot(others, _ABSENT)
        others[self._shown] = _ABSENT
        top = np.maximum.reduceat(others, candidates.starts)
        self._others = np.exp(others - np.repeat(top, candidates.counts))
        totals = np.add.reduceat(self._others, candidates.starts)
        self._others /= np.repeat(totals, candidates.counts)
        # Summed from the last slot up, as subtracting from the total would cancel.
        parts = np.column_stack([top + np.log(totals), shown[:, ::-1]])
        left = np.logaddexp.accumulate(parts, axis=1)[:, ::-1]
        #: The logarithm of each slot's conditional probability; 0 if it is empty.
        self.log_chances = np.where(self._is_filled, shown - left[:, :-1], 0)
        self._taken = np.exp(self.log_chances) * self._is_filled
        self._passed = np.where(self._is_filled, np.exp(np.diff(left, axis=1)), 1)

    def by_slot(self, values: Array, padding: float = 0.0) -> Array:
        """Return the values of the candidates that are in the slots."""
        table = np.full(self._is_filled.shape, padding)
        table[self._is_filled] = values[self._shown]
        return table

    def means(self, values: Array) -> Array:
        """Return the mean of the candidates' values under each slot's softmax."""
        means = self._taken * self.by_slot(values)
        below = np.add.reduceat(self._others * values, self._candidates.starts)
        for slot in reversed(range(means.shape[1])):
            below = means[:, slot] = means[:, slot] + self._passed[:, slot] * below
        return means * self._is_filled

    def mixed(self, factors: Array) -> Array:
        """Return each candidate's ``Σ factor · probability`` over the slots."""
        reach, above = factors * self._is_filled, 0.0
        for slot in range(reach.shape[1]):
            reach[:, slot] += above
            above = reach[:, slot] * self._passed[:, slot]
        mixed = self._others * np.repeat(above, self._candidates.counts)
        mixed[self._shown] = (reach * self._taken)[self._is_filled]
        return mixed

    def gradient(self, factors: Array) -> Array:
        """Return the gradient of ``Σ factors · log_chances`` in the scores."""
        gradient = self.mixed(-factors)
        gradient[self._shown] += factors[self._is_filled]
        return gradient


def slot_marginals(scores: Array, n_slots: int) -> Array:
    """Return the chance of each candidate in each slot, to about nine decimals.

    `scores` has the shape (n_rows, n_candidates), with at least `n_slots` candidates.
    The result has one more axis, for the slots. A candidate takes slot ``j``, counted
    from 0, if exactly ``j`` other clocks ring before its own; the time at which it
    rings is integrated out by the trapezoid rule.
    """
    order = np.argsort(-scores, axis=1)
    ordered = np.take_along_axis(scores, order, axis=1)
    gaps = np.minimum(-np.diff(ordered, axis=1, prepend=ordered[:, :1]), _WIDEST_GAP)
    log_rates = -gaps.cumsum(axis=1)
    # The total rate of the clocks that are left, when the fastest have rung.
    left = np.logaddexp.accumulate(log_rates[:, ::-1], axis=1)[:, ::-1]
    log_rates -= left[:, :1]
    spans = left[:, 0] - left[:, n_slots - 1]
    marginals = np.empty((*scores.shape, n_slots))
    # From the widest span down, so that each batch gets no more nodes than it needs.
    waiting = np.argsort(-spans)
    while len(waiting):
        log_times, steps = _nodes(spans[waiting[0]], n_slots)
        size = 1 + _VALUES_AT_ONCE // (scores.shape[1] * n_slots * len(steps))
        rows, waiting = waiting[:size], waiting[size:]
        marginals[rows[:, None], order[rows]] = _race(
            log_rates[rows], log_times, steps, n_slots
        )
    return marginals


def _nodes(span: float, n_slots: int) -> tuple[Array, Array]:
    """Return logarithms of times, and their weights in an integral over those.

    Under ``log t = x - exp(-x)`` the integrand dies doubly exponentially at both ends.
    """
    step = 0.75 / np.sqrt(n_slots + 5)
    x = np.arange(-3.2, span + np.log(30 + 2 * n_slots) + step, step)
    return x - np.exp(-x), step * (1 + np.exp(-x))


def _race(log_rates: Array, log_times: Array, steps: Array, n_slots: int) -> Array:
    # The axes are candidates, numbers of clocks that have rung, rows and times.
    elapsed = np.exp(np.minimum(log_rates.T[:, :, None] + log_times, 10))
    silent, rung = np.exp(-elapsed), -np.expm1(-elapsed)
    before = _counts_before(silent, rung, n_slots)
    after = _counts_before(silent[::-1], rung[::-1], n_slots)[::-1]
    before *= (steps * elapsed * silent)[:, None]
    return np.stack(
        [
            np.einsum("cnrt,cnrt->rc", before[:, : slot + 1], after[:, slot::-1])
            for slot in range(n_slots)
        ],
        axis=2,
    )


def _counts_before(silent: Array, rung: Array, n_slots: int) -> Array:
    """Return the chance that so many of the clocks listed before each have rung."""
    chances = np.zeros((len(silent), n_slots, *silent.shape[1:]))
    chances[0, 0] = 1
    for clock in range(len(silent) - 1):
        np.multiply(chances[clock], silent[clock], out=chances[clock + 1])
        chances[clock + 1, 1:] += chances[clock, :-1] * rung[clock]
    return chances
