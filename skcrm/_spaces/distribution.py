"""What a policy would do on a batch of rows."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from skcrm._base.typing import Array


class Distribution(ABC):
    """A distribution over actions for each of some rows.

    Actions come and go in the form in which a log holds them.
    """

    #: The `ActionSpace` of these rows.
    space: Any

    @abstractmethod
    def prob(self, actions: Array) -> Array:
        """Return the probability, or the density, of each row's action."""

    @abstractmethod
    def sample(self, rng: np.random.RandomState) -> Array:
        """Return a random action for each row."""

    @abstractmethod
    def mode(self) -> Array:
        """Return each row's most likely action."""

    def explore(self, epsilon: float) -> "Distribution":
        """Return the mixture that draws uniformly with the chance `epsilon`."""
        if epsilon:
            raise NotImplementedError(f"{type(self).__name__} has no uniform draw.")
        return self

    def expect(self, modelled: Any) -> Array:
        """Return each row's expected loss, given the losses from a `LossModel`."""
        raise NotImplementedError(f"{type(self).__name__} has no loss model.")

    def table(self) -> Array:
        """Return what `predict_proba` gives. The space's `from_table` reads it."""
        raise NotImplementedError(f"{type(self).__name__} has no table.")

    def weigh(
        self, feedback: Any, modelled: Any = None
    ) -> tuple[Array, Array, Array | None]:
        """Return each logged row's importance weight, loss and modelled residual."""
        with np.errstate(over="ignore"):
            weights = self.prob(feedback.actions) / feedback.propensities
        if modelled is None:
            return weights, feedback.losses, None
        logged = self.space.point_mass(feedback.actions).expect(modelled)
        return weights, feedback.losses, feedback.losses - logged

    def draw(self, rng: np.random.RandomState) -> tuple[Array, Array]:
        """Return random actions, and the propensities to log beside them."""
        actions = self.sample(rng)
        return actions, self.prob(actions)

    def explore_within(
        self, available: Any, epsilon: float, ranks: "Distribution | None" = None
    ) -> "Distribution":
        """Like `explore`, among the available actions only.

        Where none of them has a chance, take the likeliest under `ranks`, or any.
        """
        raise ValueError(
            "available= needs actions that can be listed. Leave out the candidates "
            "that are not on offer, or set the learner's bounds."
        )

    def greedy(self) -> "Distribution":
        """Return the distribution that always takes the most likely action."""
        return self.space.point_mass(self.mode())

    def including(self, actions: Array) -> "Distribution":
        """Return the same distribution, in a space that has these actions too."""
        return self
