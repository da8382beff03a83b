"""A ranked list of a row's own candidates."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from skcrm._base.parameters import check_option
from skcrm._base.typing import Array
from skcrm._data import Candidates, Feedback, RankingFeedback
from skcrm._data.checks import check_same_length
from skcrm._data.ranking_feedback import check_slates
from skcrm._spaces.base import ActionSpace
from skcrm._spaces.discrete import Tally
from skcrm._spaces.ragged import Ragged
from skcrm._spaces.ranking.assumptions import (
    ASSUMPTIONS,
    SlateReading,
    plainest_assumption,
)
from skcrm._spaces.ranking.plackett_luce import PlackettLuce
from skcrm._spaces.ranking.slot_chances import SlotChoices
from skcrm._spaces.ranking.tallies import tally_slates


class SlateLosses(NamedTuple):
    """A modelled loss for each slot: the row's baseline plus its candidate's effect."""

    #: Of shape (n_rows, n_slots), and 0 in empty slots.
    baseline: Array
    #: Of shape (n_candidates, n_slots).
    effects: Array


class Slates(ActionSpace):
    """Entries have a row for each candidate, and codes a column for each slot.

    Codes count from each row's first candidate, and are -1 in empty slots. How many
    slots a row fills belongs to its context: no policy chooses that.
    """

    name = "ranking"
    feedback_class = RankingFeedback
    learner = "CRMRanker"
    has_candidates = True
    n_columns = 1

    def __init__(
        self, candidates: Ragged, is_filled: Array, knows_candidates: bool = True
    ) -> None:
        self.candidates, self.is_filled = candidates, is_filled
        #: False without contexts, where only the candidates in the slates are known.
        self.knows_candidates = knows_candidates
        self.n_slots = is_filled.shape[1]
        self.classes = candidates.classes

    @classmethod
    def describes(cls, X: Any, y: Any) -> bool:
        # Decisions that come without a log: no other kind has a matrix of positions.
        if isinstance(X, Candidates) and isinstance(y, np.ndarray) and y.ndim == 2:
            return y.shape[1] > 1 and not np.isin(y, (0, 1)).all()
        return super().describes(X, y)

    @classmethod
    def of(cls, X: Any, actions: Array, classes: Any = None) -> Self:
        if X is None:
            return cls(_candidates_in(actions), actions >= 0, knows_candidates=False)
        return cls(_candidates_of(X), actions >= 0)

    @classmethod
    def restore(cls, X: Any, classes: Array) -> Self:
        """Return the space that fills the slots `classes` as far as each row can."""
        return cls(_candidates_of(X), classes < X.counts[:, None])

    @classmethod
    def check_contexts(cls, X: Any) -> None:
        _candidates_of(X)

    @classmethod
    def check_feedback(cls, y: Any) -> None:
        """Refuse anything but a log of slates."""
        if not isinstance(y, RankingFeedback):
            got = "a Feedback" if isinstance(y, Feedback) else "no losses"
            raise ValueError(
                f"CRMRanker learns from a log of slates, but got {got}. Pass "
                "y=RankingFeedback(slates, losses, propensities)."
            )

    @classmethod
    def scoring_options(cls, feedback: Any) -> dict[str, Any]:
        is_slates = isinstance(feedback, RankingFeedback)
        return {"assume": plainest_assumption(feedback)} if is_slates else {}

    @classmethod
    def reading(
        cls, feedback: Any, assume: Any = None, logger: Any = None, **others: Any
    ) -> SlateReading:
        super().reading(feedback, **others)
        check_option("assume", assume, (None, *ASSUMPTIONS))
        return SlateReading(assume)

    def with_slots(
        self, is_filled: Array, candidates: Ragged | None = None
    ) -> "Slates":
        """Return the space that fills other slots, from these or other candidates."""
        return Slates(candidates or self.candidates, is_filled)

    def check_actions(self, actions: Any, name: str = "actions") -> Array:
        return check_slates(actions, name)

    def encode(self, actions: Array) -> Array:
        candidates, width = self.candidates, len(self.classes)
        check_same_length(X=len(candidates.counts), slates=len(actions))
        offered = candidates.rows * width + candidates.positions
        wanted = np.arange(len(actions))[:, None] * width + actions
        found = np.searchsorted(offered, wanted).clip(max=len(offered) - 1)
        is_missing = (actions >= 0) & ((offered[found] != wanted) | (actions >= width))
        if is_missing.any():
            row = is_missing.any(axis=1).argmax()
            raise ValueError(
                f"The slate of row {row} is {actions[row]}, but its candidates are "
                f"{candidates.positions[candidates.rows == row]}. Pass positions of "
                "available candidates, counted from 0, and pad with -1."
            )
        return np.where(actions >= 0, found - candidates.starts[:, None], -1)

    def decode(self, codes: Array) -> Array:
        """Return the slates that the codes stand for."""
        return np.where(codes >= 0, self.candidates.positions[self.entries(codes)], -1)

    def entries(self, codes: Array) -> Array:
        """Return each slot's stacked candidate; the row's first for an empty slot."""
        return self.candidates.starts[:, None] + np.maximum(codes, 0)

    def in_slots(self, table: Array, codes: Array) -> Array:
        """Look each slot up in a table of candidates by slots; 0 where it is empty."""
        return table[self.entries(codes), np.arange(self.n_slots)] * (codes >= 0)

    def centred(self, scores: Array) -> Array:
        """Take each row's mean off its candidates' scores."""
        means = self.row_sums(scores[:, None]) / self.candidates.counts
        return scores - self.per_entry(means)[:, 0]

    def equal_rows(self) -> Iterator[tuple[Array, Array]]:
        """Yield the rows that have equally many candidates, and a table of those."""
        starts, counts = self.candidates.starts, self.candidates.counts
        for count in np.unique(counts):
            rows = np.flatnonzero(counts == count)
            yield rows, starts[rows, None] + np.arange(count)

    def top(self, scores: Array) -> Array:
        """Return the codes of the highest scores. Ties go to the earlier candidate."""
        codes = np.full(self.is_filled.shape, -1)
        for rows, entries in self.equal_rows():
            order = np.argsort(-scores[entries], axis=1, kind="stable")
            codes[rows, : order.shape[1]] = order[:, : self.n_slots]
        return np.where(self.is_filled, codes, -1)

    def log_likelihood(self, scores: Array, codes: Array) -> tuple[Array, Array]:
        choices = SlotChoices(self.candidates, scores[:, 0], codes)
        gradient = choices.gradient(np.ones(codes.shape))
        return choices.log_chances.sum(axis=1), gradient[:, None]

    def distribution(self, scores: Array) -> PlackettLuce:
        return PlackettLuce(self, scores[:, 0].astype(np.float64))

    def point_mass(self, actions: Array) -> PlackettLuce:
        slates, candidates = (
            check_slates(actions, "The policy's slates"),
            self.candidates,
        )
        if not self.knows_candidates:
            shown = self.decode(np.where(self.is_filled, np.arange(self.n_slots), -1))
            candidates = _candidates_in(np.hstack([shown, slates]))
        space = Slates(candidates, slates >= 0)
        codes, scores = space.encode(slates), np.zeros(len(candidates.rows))
        scores[space.entries(codes)[codes >= 0]] = (
            space.n_slots - np.nonzero(codes >= 0)[1]
        )
        return PlackettLuce(space, scores, is_greedy=True)

    def from_table(self, table: Array, first_row: int = 0) -> PlackettLuce:
        """Read the first slot's probabilities, which settle all the others."""
        candidates = self.candidates
        if not self.knows_candidates:
            candidates = _candidates_in(np.indices(table.shape)[1])
        chances = candidates.from_table(table, first_row).probabilities
        space = Slates(candidates, self.is_filled)
        return space.distribution(np.log(np.maximum(chances, np.finfo(float).tiny)))

    def log_probability_table(self, scores: Array) -> Array:
        return self.candidates.log_probability_table(scores)

    def score_table(self, scores: Array) -> Array:
        return self.candidates.score_table(scores)

    def row_sums(self, entries: Array) -> Array:
        return self.candidates.row_sums(entries)

    def per_entry(self, row_values: Array) -> Array:
        return self.candidates.per_entry(row_values)

    def take(self, rows: Array | slice) -> tuple["Slates", Array | slice]:
        candidates, entries = self.candidates.take(rows)
        return Slates(candidates, self.is_filled[rows]), entries

    def tallies(self, feedback: RankingFeedback, mass: Array) -> list[Tally]:
        return list(tally_slates(self, feedback, mass))

    def describe_fault(self, low: Array, high: Array, is_long: bool) -> str | None:
        return None  # The same position is another candidate in each row.


def _candidates_of(X: Any) -> Ragged:
    if not isinstance(X, Candidates):
        raise ValueError(
            "Slates are positions among each row's candidates, so X must be "
            f"Candidates; got {type(X).__name__}. Pass Candidates(features, counts), "
            "or Candidates.from_context(X, action_features)."
        )
    return Ragged.of(X)


def _candidates_in(slates: Array) -> Ragged:
    """Return the distinct positions in each row of a table that is padded with -1."""
    ordered = np.sort(slates, axis=1)
    is_new = np.diff(ordered, axis=1, prepend=-1) > 0
    return Ragged(is_new.sum(axis=1), ordered[is_new], ordered.max() + 1)
