"""The importance weights of logged slates, under each assumption about the loss."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from skcrm._base.typing import Array
from skcrm._base.wording import advice, argument
from skcrm._data import RankingFeedback
from skcrm._spaces.ranking.pseudo_inverse import pseudo_inverse_table
from skcrm._spaces.ranking.slates import PlackettLuce, SlateLosses, Slates

#: What each value of `assume` takes for granted.
ASSUMPTIONS = {
    None: "Whole slates are weighed, with no assumption about their loss.",
    "cascade": "A slot's loss is assumed to depend only on the slots down to it.",
    "position": "A slot's loss is assumed to depend only on its own candidate.",
    "additive": "A slate's loss is assumed to add up over its candidates and slots.",
}
# Rounded propensities differ from their logger's by less than this, on average.
_LOGGER_TOLERANCE = 0.05


def missing_for(
    assume: str | None, feedback: RankingFeedback, has_logger: bool
) -> list[str]:
    """Name what an assumption needs and the log lacks."""
    needs = {
        None: {"propensities": feedback.row_propensities is not None},
        "cascade": {
            "a loss for each slot": feedback.slot_losses is not None,
            "propensities for each slot, given the slots above": (
                feedback.slot_propensities is not None
            ),
        },
        "position": {
            "a loss for each slot": feedback.slot_losses is not None,
            "marginals": feedback.slot_marginals is not None,
        },
        "additive": {
            f"{advice(python='logger=', command='--logger')}, the policy that drew "
            "the slates": has_logger
        },
    }
    return [name for name, is_there in needs[assume].items() if not is_there]


def check_assumption(
    assume: str | None, feedback: RankingFeedback, has_logger: bool
) -> None:
    """Refuse an assumption that the log's columns cannot serve."""
    if missing := missing_for(assume, feedback, has_logger):
        served = [
            argument("assume", f'"{other}"') if other else "no assumption"
            for other in ASSUMPTIONS
            if not missing_for(other, feedback, has_logger)
        ]
        name = argument("assume", f'"{assume}"') if assume else "Weighing whole slates"
        remedy = f"This log serves {' or '.join(served)}." if served else "Log them."
        raise ValueError(f"{name} needs {' and '.join(missing)}. {remedy}")


class SlateWeights:
    """Weighs a log's slates for any policy, as one weight and one loss per slate.

    With a weight for each slot, the slate's weight is their mean, and its loss is the
    weighted total over that mean. Their product is the weighted total, and the weight
    has the expectation 1, so every estimator and interval applies unchanged.
    """

    def __init__(
        self,
        space: Slates,
        feedback: RankingFeedback,
        assume: str | None,
        logger: PlackettLuce | None = None,
    ) -> None:
        self.space, self.feedback, self.assume = space, feedback, assume
        self._codes, self.logger = space.encode(feedback.slates), logger

    @cached_property
    def pseudo_inverse(self) -> Array:
        """Each slate's ``Γ⁺z``, as a table of candidates by slots."""
        assert self.logger is not None
        return pseudo_inverse_table(self.logger, self._codes)

    def weights(self, policy: PlackettLuce) -> Array:
        """Return a weight for each slot, 0 if it is empty, or a column of slates'."""
        space, feedback = self.space, self.feedback
        if self.assume == "additive":
            return space.row_sums(policy.marginals * self.pseudo_inverse)[:, None]
        if self.assume == "position":
            return self.by_position(policy)
        prefixes = policy.log_prefixes(self._codes)
        if self.assume is None:
            return np.exp(prefixes[:, -1] - np.log(feedback.row_propensities))[:, None]
        logged = np.log(feedback.slot_propensities).cumsum(axis=1)
        return np.exp(prefixes - logged) * space.is_filled

    def by_position(self, policy: PlackettLuce) -> Array:
        """Return each slot's ratio of marginals."""
        chances = self.space.in_slots(policy.marginals, self._codes)
        return chances / self.feedback.slot_marginals

    def residuals(self, modelled: SlateLosses | None) -> Array:
        """Return the losses less the modelled ones, by slot if the log has that."""
        losses = self.feedback.losses.reshape(len(self._codes), -1)
        if modelled is None:
            return losses
        logged = modelled.baseline + self.space.in_slots(modelled.effects, self._codes)
        is_by_slot = losses.shape == logged.shape
        return losses - (logged if is_by_slot else logged.sum(axis=1, keepdims=True))

    def pool(self, weights: Array, values: Array) -> tuple[Array, Array]:
        """Return one weight and one value per slate."""
        totals = values.sum(axis=1)
        if weights.shape[1] == 1:
            return weights[:, 0], totals
        means = weights.sum(axis=1) / self.space.is_filled.sum(axis=1)
        weighted = (weights * values).sum(axis=1)
        return means, np.divide(weighted, means, out=totals, where=means > 0)


def as_logger(policy: PlackettLuce, feedback: RankingFeedback) -> PlackettLuce:
    """Return `policy` as it served this log: greedy or not, with its exploration.

    The logged probabilities are linear in the share of uniform slates, so they tell it.
    """
    policy = policy.including(feedback.slates)
    uniform = _as_logged(policy.explore(1.0), feedback)[0]
    for form in (policy, policy.greedy()):
        own, logged = _as_logged(form, feedback)
        slopes, gaps = (uniform - own) / logged, 1 - own / logged
        epsilon = float(np.clip(slopes @ gaps / max(slopes @ slopes, 1e-300), 0, 1))
        if np.abs(gaps - epsilon * slopes).mean() < _LOGGER_TOLERANCE:
            return replace(form, epsilon=epsilon)
    raise ValueError(
        "logger does not give the logged slates their logged probabilities, with any "
        "share of uniform exploration. Pass the policy that drew these slates."
    )


def _as_logged(policy: PlackettLuce, feedback: RankingFeedback) -> tuple[Array, Array]:
    """Return the policy's and the log's probabilities, of slates or else of slots."""
    if feedback.row_propensities is not None:
        return policy.prob(feedback.slates), feedback.row_propensities
    return policy.marginals_of(feedback.slates).ravel(), feedback.marginals.ravel()
