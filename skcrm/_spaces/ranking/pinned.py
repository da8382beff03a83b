"""Slots in which the logger had no choice, such as a sponsored one."""

from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data import RankingFeedback


def departures(policy: Any, feedback: RankingFeedback, by_position: bool) -> Any:
    """Return the weight that each row loses where the policy changes a pinned slot.

    No number of rows shows the loss of such slates. Rows without any choice count 0,
    since they are allowed for as forced. The result is None if no slot is pinned.
    """
    chances = feedback.slot_propensities
    if by_position or chances is None:
        by_position, chances = True, feedback.slot_marginals
    if chances is None:
        return None
    space = policy.space
    is_pinned = (chances == 1) & space.is_filled & ~feedback.is_certain[:, None]
    if not is_pinned.any():
        return None
    codes = space.encode(feedback.slates)
    if by_position:
        return (is_pinned * (1 - space.in_slots(policy.marginals, codes))).max(axis=1)
    # The weight of the slots above, times the chance of another candidate in this one.
    weights: Array = np.exp(policy.log_prefixes(codes) - np.log(chances).cumsum(axis=1))
    return (is_pinned * -np.diff(weights, axis=1, prepend=1)).sum(axis=1).clip(0)
