"""The distribution over slates."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.checks import refuse
from skcrm._spaces.available import check_available
from skcrm._spaces.distribution import Distribution
from skcrm._spaces.ragged import Ragged
from skcrm._spaces.ranking.slot_chances import SlotChoices, slot_marginals

if TYPE_CHECKING:
    from skcrm._spaces.ranking.slates import SlateLosses, Slates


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

    def greedy(self) -> PlackettLuce:
        return replace(self, is_greedy=True, epsilon=0.0)

    def explore(self, epsilon: float) -> PlackettLuce:
        return replace(self, epsilon=self.epsilon + (1 - self.epsilon) * epsilon)

    def explore_within(
        self, available: Any, epsilon: float, ranks: Distribution | None = None
    ) -> PlackettLuce:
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
        kept = Ragged(counts, old.positions[is_kept], len(old.classes))
        space = self.space.with_slots(is_filled, kept)
        return replace(self, space=space, scores=self.scores[is_kept]).explore(epsilon)

    def expect(self, modelled: SlateLosses) -> Array:
        effects = self.space.row_sums(self.marginals * modelled.effects)
        return modelled.baseline.sum(axis=1) + effects

    def table(self) -> Array:
        """Return the probabilities of the first slot."""
        first = self.space.with_slots(self.space.is_filled[:, :1])
        return first.candidates.to_table(replace(self, space=first).marginals, 0.0)

    def including(self, actions: Array) -> PlackettLuce:
        """Return the distribution of as many slots as each logged slate fills."""
        own, logged = self.space.is_filled.sum(axis=1), (actions >= 0).sum(axis=1)
        space = self.space.with_slots(actions >= 0)
        space.encode(actions)  # Refuses slates that are not of these candidates.
        if (own < logged).any():
            row = (own < logged).argmax()
            raise ValueError(
                f"The policy fills {own[row]} slots in row {row}, but the log shows "
                f"{logged[row]}, and the loss of a shorter list was not observed. Let "
                "the policy fill them all, or cut the log to its first slots."
            )
        return replace(self, space=space)

    def take(self, rows: Array) -> PlackettLuce:
        """Return the distribution of some rows."""
        space, entries = self.space.take(rows)
        return replace(self, space=space, scores=self.scores[entries])

    @cached_property
    def _best(self) -> Array:
        return self.space.top(self.scores)
