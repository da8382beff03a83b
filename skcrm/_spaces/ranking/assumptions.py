"""The importance weights of logged slates, under each assumption about the loss."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._base.wording import advice
from skcrm._data import RankingFeedback
from skcrm._spaces.ranking.pinned import departures
from skcrm._spaces.ranking.pseudo_inverse import pseudo_inverse_table
from skcrm._spaces.reading import Caveat, Reading, Weighed

if TYPE_CHECKING:
    from skcrm._spaces.ranking.plackett_luce import PlackettLuce
    from skcrm._spaces.ranking.slates import SlateLosses, Slates

#: What each value of `assume` takes for granted.
ASSUMPTIONS = {
    "cascade": "a slot's loss depends only on the slots down to it",
    "position": "a slot's loss depends only on its own candidate",
    "additive": "a slate's loss adds up over its candidates in their slots",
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
        served = _served(feedback, has_logger)
        remedy = f"This log serves {served}." if served else "Add that to the log."
        name = _named(assume) if assume else "Weighing whole slates"
        raise ValueError(f"{name} needs {' and '.join(missing)}. {remedy}")


def plainest_assumption(feedback: RankingFeedback) -> str | None:
    """Return None, unless the log can only be weighed by its marginals."""
    return "position" if missing_for(None, feedback, has_logger=False) else None


def _served(feedback: RankingFeedback, has_logger: bool) -> str:
    served = (a for a in ASSUMPTIONS if not missing_for(a, feedback, has_logger))
    return " or ".join(map(_named, served))


def _named(assume: str) -> str:
    return advice(python=f'assume="{assume}"', command=f"--assume {assume}")


@dataclass
class SlateReading(Reading):
    """Weighs a log of slates under the user's `assume`."""

    assume: str | None
    #: How often each row counts, if each slot's weights are to be normalised.
    repeats: Array | float | None = None

    def self_normalised(self, repeats: Array | None) -> SlateReading:
        return replace(self, repeats=1.0 if repeats is None else repeats)

    def weigh(
        self, policy: Any, feedback: Any, modelled: Any = None, logger: Any = None
    ) -> Weighed:
        check_assumption(self.assume, feedback, logger is not None)
        caveat = self._caveat(feedback, logger is not None)
        if policy.space is None:
            if self.assume is not None:
                raise ValueError(
                    "A vector holds only the probabilities of whole slates, but "
                    f"{_named(self.assume)} needs those of the slots. Pass the ranker, "
                    "or its lists as a FixedPolicy."
                )
            weights = policy.prob(feedback.slates) / feedback.row_propensities
            return Weighed(weights, feedback.row_losses, None, None, caveat)
        logger = as_logger(logger, feedback) if self.assume == "additive" else None
        weighing = SlateWeights(policy.space, feedback, self.assume, logger)
        found = weighing.weigh(policy, modelled, self.repeats)
        if self.assume in ("cascade", "position") and feedback.is_certain.any():
            found = weighing.whole_where_certain(found, policy, modelled)
        unseen = departures(policy, feedback, by_position=self.assume == "position")
        return found._replace(caveat=caveat, unseen=unseen)

    def _caveat(self, feedback: RankingFeedback, has_logger: bool) -> Caveat:
        if self.assume is None:
            note = "Whole slates are weighed, with no assumption about their loss."
            if served := _served(feedback, has_logger):
                note += f" If it is justified, {served} lets more rows count."
            return Caveat(note)
        condition = ASSUMPTIONS[self.assume]
        note = f"With {_named(self.assume)}, the result holds if {condition}."
        return Caveat(note, rescales_losses=self.assume != "additive")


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

    def weigh(
        self,
        policy: PlackettLuce,
        modelled: SlateLosses | None,
        repeats: Array | float | None = None,
    ) -> Weighed:
        """Return one weight, one loss and, with a model, its parts for each slate.

        With `repeats`, the self-normalised estimate is the sum of the slots' own.
        """
        by_slot = self.weights(policy)
        weights, losses = self._pool(by_slot, self.residuals(None), repeats)
        if modelled is None:
            return Weighed(weights, losses, None, None)
        residuals = self._pool(by_slot, self.residuals(modelled), repeats)[1]
        return Weighed(weights, losses, policy.expect(modelled), residuals)

    def whole_where_certain(
        self, found: Weighed, policy: PlackettLuce, modelled: SlateLosses | None
    ) -> Weighed:
        """Weigh forced slates as a whole, since one changed slot may hold all loss."""
        whole = {
            "weights": np.exp(policy.log_prefixes(self._codes)[:, -1]),
            "losses": self.feedback.row_losses,
        }
        if modelled is not None:
            whole["residuals"] = self.residuals(modelled).sum(axis=1)
        changed: dict[str, Any] = {
            name: np.where(self.feedback.is_certain, values, getattr(found, name))
            for name, values in whole.items()
        }
        return found._replace(**changed)

    def _pool(
        self, weights: Array, values: Array, repeats: Array | float | None
    ) -> tuple[Array, Array]:
        if weights.shape[1] == 1:
            return weights[:, 0], values.sum(axis=1)
        is_filled, centres = self.space.is_filled, np.zeros(values.shape)
        if repeats is not None:
            # A slot whose weights happen to be large must not outweigh the others, so
            # only the differences from each slot's own estimate are pooled.
            row_weight = self.feedback.row_weight
            mass = (
                np.ones(len(values))
                * repeats
                * (1 if row_weight is None else row_weight)
            )
            known = np.where(mass @ weights > 0, weights, is_filled)
            centres = (
                is_filled * (mass @ (known * values)) / np.maximum(mass @ known, 1e-300)
            )
        means = weights.sum(axis=1) / is_filled.sum(axis=1)
        shares = np.divide(
            weights, means[:, None], out=np.ones(values.shape), where=means[:, None] > 0
        )
        return means, (centres + shares * (values - centres)).sum(axis=1)


def as_logger(policy: PlackettLuce, feedback: RankingFeedback) -> PlackettLuce:
    """Return `policy` as it served this log: greedy or not, with its exploration.

    The logged probabilities are linear in the share of uniform slates, so they tell it.
    """
    if policy.space is None:
        raise ValueError(
            "logger must be the ranker itself, or its table of probabilities with a "
            "column for each candidate. Those of the logged slates are not enough."
        )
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
