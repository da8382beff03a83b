"""A ranked list of a row's own candidates, and the distributions over such lists."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from skcrm._base.parameters import check_option
from skcrm._base.typing import Array
from skcrm._data import Candidates, Feedback, RankingFeedback
from skcrm._data.checks import check_same_length, refuse
from skcrm._data.ranking_feedback import check_slates
from skcrm._spaces.available import check_available
from skcrm._spaces.base import ActionSpace
from skcrm._spaces.discrete import Tally
from skcrm._spaces.distribution import Distribution
from skcrm._spaces.ragged import Ragged
from skcrm._spaces.ranking.assumptions import (
    ASSUMPTIONS,
    SlateReading,
    plainest_assumption,
)
from skcrm._spaces.ranking.plackett_luce import SlotChoices, slot_marginals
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

    def distribution(self, scores: Array) -> "PlackettLuce":
        return PlackettLuce(self, scores[:, 0].astype(np.float64))

    def point_mass(self, actions: Array) -> "PlackettLuce":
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

    def from_table(self, table: Array, first_row: int = 0) -> "PlackettLuce":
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


@dataclass(eq=False)
class PlackettLuce(Distribution):
    """Slates drawn slot by slot, by a softmax over the candidates that are left.

    If it `is_greedy`, each slot takes the highest score instead. With the chance
    `epsilon` the whole slate is drawn uniformly, which keeps the marginals exact.
    """

    space: Slates
    #: One for each candidate.
    scores: Array
    is_greedy: bool = False
    epsilon: float = 0.0

    def prob(self, actions: Array) -> Array:
        return np.exp(self.log_prefixes(self.space.encode(actions))[:, -1])

    def log_prefixes(self, codes: Array) -> Array:
        """Return the log-probability of each slate's slots down to each slot."""
        candidates = self.space.candidates
        if self.is_greedy:
            own = np.where(codes == self._best, 0, -np.inf)
        else:
            own = SlotChoices(candidates, self.scores, codes).log_chances
        n_left = candidates.counts[:, None] - np.arange(codes.shape[1])
        uniform = -np.log(np.where(codes >= 0, n_left, 1))
        with np.errstate(divide="ignore"):
            shares = np.log([1 - self.epsilon, self.epsilon])
        return np.logaddexp(
            shares[0] + own.cumsum(axis=1), shares[1] + uniform.cumsum(axis=1)
        )

    @cached_property
    def marginals(self) -> Array:
        """The chance of each candidate in each slot, as a table of those."""
        space, counts = self.space, self.space.candidates.counts
        table = np.zeros((len(self.scores), space.n_slots))
        if self.is_greedy:
            table[space.entries(self._best), np.arange(space.n_slots)] = 1
        else:
            for _, entries in space.equal_rows():
                n_slots = min(space.n_slots, entries.shape[1])
                table[entries, :n_slots] = slot_marginals(self.scores[entries], n_slots)
        table *= 1 - self.epsilon
        table += space.per_entry(self.epsilon / counts)
        table *= np.repeat(space.is_filled, counts, axis=0)
        return np.minimum(table, 1, out=table)

    def marginals_of(self, slates: Array) -> Array:
        """Return the chance of each slot's candidate in that slot; 1 if it is empty."""
        policy = self.including(slates)
        chances = policy.space.in_slots(policy.marginals, policy.space.encode(slates))
        return np.where(slates >= 0, chances, 1)

    def sample(self, rng: np.random.RandomState) -> Array:
        space, noise = self.space, rng.gumbel(size=len(self.scores))
        explores = rng.random(len(space.is_filled)) < self.epsilon
        own = self.scores if self.is_greedy else self.scores + noise
        keys = np.where(space.per_entry(explores)[:, 0], noise, own)
        return space.decode(space.top(keys))

    def draw(self, rng: np.random.RandomState) -> tuple[Array, Array]:
        """Return random slates, and each slot's probability given those above."""
        slates = self.sample(rng)
        prefixes = self.log_prefixes(self.space.encode(slates))
        return slates, np.exp(np.minimum(np.diff(prefixes, axis=1, prepend=0), 0))

    def mode(self) -> Array:
        return self.space.decode(self._best)

    def greedy(self) -> "PlackettLuce":
        return replace(self, is_greedy=True, epsilon=0.0)

    def explore(self, epsilon: float) -> "PlackettLuce":
        return replace(self, epsilon=self.epsilon + (1 - self.epsilon) * epsilon)

    def explore_within(
        self, available: Any, epsilon: float, ranks: Distribution | None = None
    ) -> "PlackettLuce":
        old, n_rows = self.space.candidates, len(self.space.is_filled)
        allowed = check_available(available, old.classes.tolist(), n_rows)
        is_kept = np.broadcast_to(allowed, (n_rows, len(old.classes)))[
            old.rows, old.positions
        ]
        counts = np.bincount(old.rows[is_kept], minlength=n_rows)
        remedy = "Leave it a candidate, or remove the row."
        refuse(counts == 0, counts, 0, "available", "must allow a candidate", remedy)
        is_filled = self.space.is_filled & (
            np.arange(self.space.n_slots) < counts[:, None]
        )
        space = Slates(
            Ragged(counts, old.positions[is_kept], len(old.classes)), is_filled
        )
        return replace(self, space=space, scores=self.scores[is_kept]).explore(epsilon)

    def expect(self, modelled: SlateLosses) -> Array:
        effects = self.space.row_sums(self.marginals * modelled.effects)
        return modelled.baseline.sum(axis=1) + effects

    def table(self) -> Array:
        """Return the probabilities of the first slot."""
        first = Slates(self.space.candidates, self.space.is_filled[:, :1])
        return first.candidates.to_table(replace(self, space=first).marginals, 0.0)

    def including(self, actions: Array) -> "PlackettLuce":
        """Return the distribution of as many slots as each logged slate fills."""
        own, logged = self.space.is_filled.sum(axis=1), (actions >= 0).sum(axis=1)
        space = Slates(self.space.candidates, actions >= 0)
        space.encode(actions)  # Refuses slates that are not of these candidates.
        if (own < logged).any():
            row = (own < logged).argmax()
            raise ValueError(
                f"The policy fills {own[row]} slots in row {row}, but the log shows "
                f"{logged[row]}, and the loss of a shorter list was not observed. Let "
                "the policy fill them all, or cut the log to its first slots."
            )
        return replace(self, space=space)

    def take(self, rows: Array) -> "PlackettLuce":
        """Return the distribution of some rows."""
        space, entries = self.space.take(rows)
        return replace(self, space=space, scores=self.scores[entries])

    @cached_property
    def _best(self) -> Array:
        return self.space.top(self.scores)
