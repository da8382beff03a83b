"""The choice of the importance weights that judge the variants."""

import numpy as np

from skcrm._base.typing import Array
from skcrm._data import RankingFeedback
from skcrm._risks.overlap import effective_size
from skcrm._spaces.ranking.assumptions import SlateWeights, missing_for
from skcrm._spaces.ranking.plackett_luce import PlackettLuce
from skcrm._spaces.ranking.slates import Slates

# A weaker assumption is preferred while it keeps this share of the effective rows.
_LEAST_SHARE = 0.25


class SummedWeights(SlateWeights):
    """The pseudo-inverse weights of a logger whose slots are independent.

    A ranker's slots are not, as no candidate fills two, so these are a little biased.
    They serve only to weigh a loss model's residuals when the logger is unknown.
    """

    def weights(self, policy: PlackettLuce) -> Array:
        extra = self.space.is_filled.sum(axis=1, keepdims=True) - 1
        return self.by_position(policy).sum(axis=1, keepdims=True) - extra


def possible_weights(
    space: Slates, feedback: RankingFeedback, logger: PlackettLuce | None
) -> list[SlateWeights]:
    """Return the weights that the log allows, from the weakest assumption on."""
    options = [
        SlateWeights(space, feedback, assume)
        for assume in (None, "cascade", "position")
        if not missing_for(assume, feedback, has_logger=False)
    ]
    if feedback.slot_losses is None and logger is not None:
        options.append(SlateWeights(space, feedback, "additive", logger))
    elif feedback.slot_losses is None and feedback.slot_marginals is not None:
        options.append(SummedWeights(space, feedback, "additive"))
    return options


def choose_weights(options: list[SlateWeights], policy: PlackettLuce) -> SlateWeights:
    """Return those of the weakest assumption that leaves `policy` enough rows."""
    weights = [np.abs(option.weights(policy).mean(axis=1)) for option in options]
    sizes = np.array([effective_size(w.sum(), w @ w) for w in weights])
    return options[np.argmax(sizes >= _LEAST_SHARE * sizes.max())]
