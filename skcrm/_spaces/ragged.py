"""One of a row's own candidates: a softmax within the row, with no padding."""

from functools import cached_property

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.candidates import Candidates, ranges, starts_of
from skcrm._spaces.base import ActionSpace


class Ragged(ActionSpace):
    """Entries have one row a candidate. Codes count from each row's first one."""

    n_columns = 1

    def __init__(self, counts: Array, positions: Array, width: int) -> None:
        self.counts = counts
        self.positions = positions
        self.starts = starts_of(counts)
        self.classes = np.arange(width)

    @classmethod
    def of(cls, X: Candidates) -> "Ragged":
        """Return the space of these candidates."""
        width = max(X.width or 0, X.positions.max(initial=0) + 1)
        return cls(X.counts, X.positions, width)

    @cached_property
    def rows(self) -> Array:
        """The row of the log that each candidate belongs to."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def encode(self, actions: Array) -> Array:
        if actions.ndim != 1 or actions.dtype.kind not in "biuf":
            raise ValueError(
                "With Candidates, actions must be positions within each row, from 0; "
                f"got {actions.dtype} values in shape {actions.shape}."
            )
        is_logged = self.positions == actions[self.rows]
        is_offered = np.logical_or.reduceat(is_logged, self.starts)
        if not is_offered.all():
            row = is_offered.argmin()
            raise ValueError(
                f"actions has {actions[row]} in row {row}, whose candidates are "
                f"{self.positions[self.rows == row]}. Pass the position of an "
                "available candidate, counted from 0."
            )
        return np.flatnonzero(is_logged) - self.starts

    def decode(self, codes: Array) -> Array:
        return self.positions[self.starts + codes]

    def indicators(self, codes: Array) -> Array:
        entries = np.zeros((len(self.positions), 1), dtype=bool)
        entries[self.starts + codes] = True
        return entries

    def log_likelihood(self, scores: Array, codes: Array) -> tuple[Array, Array]:
        logged = self.starts + codes
        scores -= self._row_maxima(scores)
        logged_scores = scores[logged, 0]
        gradient = np.exp(scores, out=scores)
        total = self.row_sums(gradient)
        gradient *= self.per_entry(-1 / total)
        gradient[logged] += 1
        return logged_scores - np.log(total), gradient

    def log_probabilities(self, scores: Array) -> Array:
        shifted = scores - self._row_maxima(scores)
        return shifted - self.per_entry(np.log(self.row_sums(np.exp(shifted))))

    def probability_of(self, probabilities: Array, codes: Array) -> Array:
        return probabilities[self.starts + codes, 0]

    def uniform(self) -> Array:
        return self.per_entry(1 / self.counts)

    def mode(self, scores: Array) -> Array:
        best = np.flatnonzero(scores == self._row_maxima(scores))
        return best[np.searchsorted(best, self.starts)] - self.starts

    def sample(self, probabilities: Array, rng: np.random.RandomState) -> Array:
        # The winner of a race between exponential clocks has these probabilities.
        return self.mode(probabilities / rng.standard_exponential(probabilities.shape))

    def row_sums(self, entries: Array) -> Array:
        flat = entries.ravel()
        return np.add.reduceat(flat, self.starts * entries.shape[1])

    def per_entry(self, row_values: Array) -> Array:
        return np.repeat(row_values, self.counts)[:, None]

    def take(self, rows: Array | slice) -> tuple["Ragged", Array | slice]:
        starts, counts = self.starts[rows], self.counts[rows]
        entries: Array | slice
        if isinstance(rows, slice):
            entries = slice(starts[0], starts[-1] + counts[-1])
        else:
            entries = ranges(starts, counts)
        return Ragged(counts, self.positions[entries], len(self.classes)), entries

    def log_probability_table(self, scores: Array) -> Array:
        return self.score_table(self.log_probabilities(scores))

    def score_table(self, scores: Array) -> Array:
        table = np.full((len(self.counts), len(self.classes)), -np.inf, scores.dtype)
        table[self.rows, self.positions] = scores[:, 0]
        return table

    def from_table(self, table: Array) -> Array:
        """Return the entries of a table that has a column for each position."""
        return table[self.rows, self.positions][:, None]

    def _row_maxima(self, entries: Array) -> Array:
        return self.per_entry(np.maximum.reduceat(entries[:, 0], self.starts))
