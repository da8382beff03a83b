"""The choices in a log of slates, laid out so that their propensities can be tested.

Each slot is a choice, with its conditional or its marginal probability. The choices
are counted by slot and position, which finds a filter that acted after the draw, and
by slot alone, which finds one kind of probability passed as the other.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from skcrm._base.typing import Array
from skcrm._data import RankingFeedback
from skcrm._spaces.discrete import ActionCounts, Tally

if TYPE_CHECKING:
    from skcrm._spaces.ranking.slates import Slates


def tally_slates(
    space: "Slates", feedback: RankingFeedback, mass: Array
) -> Iterator[Tally]:
    """Yield the tallies that the log's columns allow."""
    slates, counts = feedback.slates, space.candidates.counts[:, None]
    space.encode(slates)  # Refuses slates that are not of these candidates.
    positions, times = np.unique(slates[space.is_filled], return_counts=True)
    shown = dict(zip(positions.tolist(), times.tolist(), strict=True))
    n_left = np.where(space.is_filled, counts - np.arange(space.n_slots), 1)
    for chances, n_options in [
        (feedback.slot_propensities, n_left),
        (feedback.slot_marginals, counts),
    ]:
        if chances is not None:
            yield _by_position(space, slates, chances, mass, shown)
            if space.knows_candidates:
                yield _by_slot(space, chances * n_options, mass)
    if feedback.propensities is not None and feedback.slot_propensities is None:
        # Few of the possible slates are ever seen, so only an excess is proof.
        rows, chances = np.arange(len(slates)), feedback.propensities
        distinct, codes = np.unique(slates, axis=0, return_inverse=True)
        offered = np.full(len(distinct), mass.sum())
        actions = ActionCounts(distinct.tolist(), codes.ravel(), offered, False, shown)
        yield Tally(rows, chances, actions)
        if space.knows_candidates:
            actions = ActionCounts(["any slate"], 0 * rows, offered[:1], False, shown)
            yield Tally(rows, chances * n_left.prod(axis=1, dtype=float), actions)


def _by_position(
    space: "Slates", slates: Array, chances: Array, mass: Array, shown: dict[int, int]
) -> Tally:
    rows, slots = np.nonzero(space.is_filled)
    cells, codes = np.unique(
        slates[rows, slots] * space.n_slots + slots, return_inverse=True
    )
    positions, cell_slots = np.divmod(cells, space.n_slots)
    names = [
        f"position {p} in slot {s + 1}"
        for p, s in zip(positions, cell_slots, strict=True)
    ]
    # An upper bound, since a candidate may be absent or in a slot above.
    offered = (mass @ space.is_filled)[cell_slots]
    return Tally(
        rows, chances[rows, slots], ActionCounts(names, codes, offered, False, shown)
    )


def _by_slot(space: "Slates", relative_chances: Array, mass: Array) -> Tally:
    rows, slots = np.nonzero(space.is_filled)
    names = [f"any candidate in slot {slot + 1}" for slot in range(slots.max() + 1)]
    offered = np.bincount(slots, mass[rows])
    return Tally(
        rows,
        relative_chances[rows, slots],
        ActionCounts(names, slots, offered, True, {}),
    )
