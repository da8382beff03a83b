"""Actions that are 0/1 indicators, whose marginal probabilities settle the joint."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skcrm._base.typing import Array, Matrix
from skcrm._data.crossing import side_by_side
from skcrm._spaces.available import check_available
from skcrm._spaces.base import ActionSpace
from skcrm._spaces.distribution import Distribution


class LossTable(NamedTuple):
    """A modelled loss for every row and action: ``baseline + Σ indicators·effects``."""

    baseline: Array
    effects: Array

    def expected(self, space: ActionSpace, probabilities: Array) -> Array:
        """Return each row's modelled loss under a policy, or for given indicators."""
        return self.baseline + space.row_sums(probabilities * self.effects)


class ActionCounts(NamedTuple):
    """The distinct actions of a log, numbered, and the choices to report on."""

    names: list[Any]
    codes: Array
    #: The mass of the rows in which each action was on offer.
    offered: Array
    #: Whether `names` is known not to be a lucky sample of the possible actions.
    is_complete: bool
    #: How often each action was taken, or each label set and left unset.
    counts: dict[Any, int]


class Tally(NamedTuple):
    """Choices that the logger made, by which `check_log` tests its propensities."""

    #: The row of the log in which each choice was made.
    rows: Array | slice
    propensities: Array
    actions: ActionCounts
    #: What turns the propensities into probabilities: for densities, a range's width.
    unit: float = 1.0
    #: What to suspect if they disagree with the counts, in place of the usual advice.
    remedy: str | None = None


class DiscreteSpace(ActionSpace):
    """The distributions ``h(a|x) ∝ exp(Σ indicators(a) · scores(x))``.

    `probabilities` are entries: the expectation of the indicators. The gradient of the
    log-likelihood is ``indicators − probabilities``.
    """

    #: The length of `classes` if those are the actions of every row, and else 0.
    n_listed = 0

    @abstractmethod
    def decode(self, codes: Array) -> Array:
        """Return the actions that the codes stand for."""

    @abstractmethod
    def indicators(self, codes: Array) -> Array:
        """Return boolean entries that are true where the action is."""

    @abstractmethod
    def log_probabilities(self, scores: Array) -> Array:
        """Return the logarithm of `probabilities`, exact in the tails."""

    def probabilities(self, scores: Array) -> Array:
        """Return the chance that each indicator is 1."""
        return np.exp(self.log_probabilities(scores))

    @abstractmethod
    def probability_of(self, probabilities: Array, codes: Array) -> Array:
        """Return each row's ``h(a|x)``."""

    def selection_weights(
        self, probabilities: Array, log: Any, logger: Any, n_rows: float
    ) -> Array:
        """Return the importance weights by which policies compete on a `Block`.

        `logger` is a fitted copy's distribution, and `n_rows` counts all folds' rows.
        """
        chances = self.probability_of(probabilities, log.codes)
        return chances * np.exp(-np.maximum(log.log_propensities, -700))

    def stack_chances(self, chance_of: Callable[[int], Array]) -> Array:
        """Return probabilities, given a function from a column to its own."""
        return np.column_stack([chance_of(j) for j in range(self.n_columns)])

    @abstractmethod
    def uniform(self) -> Array | float:
        """Return the probabilities of a uniform draw, to broadcast against entries."""

    @abstractmethod
    def mode(self, scores: Array) -> Array:
        """Return the codes of the most likely actions."""

    @abstractmethod
    def sample(self, probabilities: Array, rng: np.random.RandomState) -> Array:
        """Return the codes of a random action for each row."""

    @abstractmethod
    def count_actions(self, actions: Array, mass: Array) -> ActionCounts:
        """Tabulate the logged actions."""

    def named_counts(self, counts: dict[Any, int]) -> dict[Any, int]:
        return counts

    def number_actions(self, actions: Array, mass: Array) -> tuple[list[Any], Array]:
        return self.count_actions(actions, mass)[:2]

    def tallies(self, feedback: Any, mass: Array) -> list[Tally]:
        actions = self.count_actions(feedback.actions, mass)
        return [Tally(slice(None), feedback.propensities, actions)]

    @abstractmethod
    def tabulate(
        self,
        predict: Callable[[Matrix], Array],
        features: Matrix,
        draw_codes: Callable[[], Array],
    ) -> LossTable:
        """Ask a regressor about the actions of these rows.

        It was fitted to `regressor_inputs`. `draw_codes` gives each row an action that
        the regressor has seen.
        """

    def regressor_inputs(self, features: Matrix, indicators: Array) -> Matrix:
        """Return what a regressor of the loss sees of each row and its action."""
        indicators = np.broadcast_to(indicators, (features.shape[0], self.n_columns))
        return side_by_side(features, indicators.astype(features.dtype))

    def additive_design(self, codes: Array, mean_action: Array) -> Array:
        """Return the factors of the baseline and of each effect in the logged loss."""
        ones = np.ones((len(codes), 1))
        return np.hstack([ones, self.indicators(codes) - mean_action])

    def from_listed(self, losses: Array) -> LossTable:
        """Return the modelled losses that have a column for each listed action."""
        return LossTable(np.zeros(len(losses)), losses)

    def loss_table(self, modelled: LossTable) -> Array:
        """Return what `predict_loss` gives."""
        losses = self.per_entry(modelled.baseline) + modelled.effects
        return self.to_table(losses, np.inf)

    def mistakes(self, probabilities: Array) -> LossTable:
        """Return the number of wrong choices, given the chances of the right action."""
        return LossTable(self.row_sums(probabilities), -probabilities)

    def row_means(self, features: Matrix) -> Matrix:
        """Return the features of each row of the log, whatever its action."""
        return features

    def expectation_gradient(self, probabilities: Array, values: Array) -> Array:
        """Return the gradient of ``row_sums(probabilities · values)`` in the scores."""
        mean = self.row_sums(probabilities * values)
        return probabilities * (values - self.per_entry(mean))

    def tally(self, codes: Array, repeats: Array | None) -> Array:
        table = self.to_table(self.indicators(codes), 0)
        return table.sum(axis=0) if repeats is None else repeats @ table

    def scores_of(self, probabilities: Array) -> Array:
        """Return scores that give these probabilities."""
        return np.log(probabilities)

    def including(self, actions: Array) -> "DiscreteSpace":
        """Return the space with a column for those actions that it lacks."""
        return self

    def distribution(self, scores: Array) -> "Marginals":
        return Marginals(self, self.probabilities(scores))

    def point_mass(self, actions: Array) -> "Marginals":
        space = self.including(actions)
        return Marginals(space, space.indicators(space.encode(actions)).astype(float))

    def best_actions(self, scores: Array) -> Array:
        return self.decode(self.mode(scores))

    def log_probability_table(self, scores: Array) -> Array:
        return self.to_table(self.log_probabilities(scores), -np.inf)

    def score_table(self, scores: Array) -> Array:
        return self.to_table(scores, -np.inf)

    def to_table(self, entries: Array, padding: float) -> Array:
        """Lay entries out as `predict_proba` does."""
        return entries

    def restrict(self, table: Array, allowed: Array, otherwise: Array) -> Array:
        """Return a table of probabilities, given that an allowed action is taken."""
        kept = table * allowed
        kept = np.where(kept.any(axis=1, keepdims=True), kept, otherwise * allowed)
        if not (has_action := kept.any(axis=1)).all():
            raise ValueError(
                f"Row {has_action.argmin()} has no action available. Allow one."
            )
        return kept / kept.sum(axis=1, keepdims=True)

    def _normalised(self, probabilities: Array, first_row: int) -> "Marginals":
        totals = self.row_sums(probabilities)
        is_off = np.abs(totals - 1) > 1e-3
        if is_off.any():
            raise ValueError(
                "A policy's probabilities must add up to 1 over each row's actions, "
                f"but row {first_row + is_off.argmax()} has {totals[is_off][0]:g}. For "
                "the probabilities of the logged actions alone, pass a vector."
            )
        # Rounding in float32 must not reach the logged propensities.
        return Marginals(self, probabilities / self.per_entry(totals))


@dataclass(eq=False)
class Marginals(Distribution):
    """A distribution over a `DiscreteSpace`, given by each indicator's chance."""

    space: DiscreteSpace
    probabilities: Array

    def prob(self, actions: Array) -> Array:
        return self.space.probability_of(self.probabilities, self.space.encode(actions))

    def sample(self, rng: np.random.RandomState) -> Array:
        return self.space.decode(self.space.sample(self.probabilities, rng))

    def draw(self, rng: np.random.RandomState) -> tuple[Array, Array]:
        space, codes = self.space, self.space.sample(self.probabilities, rng)
        return space.decode(codes), space.probability_of(self.probabilities, codes)

    def mode(self) -> Array:
        # A label is set where its score is positive.
        return self.space.best_actions(self.probabilities - 0.5)

    def explore(self, epsilon: float) -> "Marginals":
        mixed = (1 - epsilon) * self.probabilities + epsilon * self.space.uniform()
        return Marginals(self.space, mixed)

    def explore_within(
        self, available: Any, epsilon: float, ranks: Distribution | None = None
    ) -> Distribution:
        space, table, uniform = self.space, self.table(), self.explore(1).table()
        allowed = check_available(available, space.classes.tolist(), len(table))
        otherwise = uniform = space.restrict(uniform, allowed, uniform)
        if ranks is not None:
            ranked = space.from_table(space.restrict(ranks.table(), allowed, uniform))
            otherwise = ranked.greedy().table()
        table = space.restrict(table, allowed, otherwise)
        return space.from_table((1 - epsilon) * table + epsilon * uniform)

    def expect(self, modelled: LossTable) -> Array:
        return modelled.expected(self.space, self.probabilities)

    def table(self) -> Array:
        return self.space.to_table(self.probabilities, 0.0)

    def including(self, actions: Array) -> "Marginals":
        space = self.space.including(actions)
        if space is self.space:
            return self
        padding = [(0, 0), (0, space.n_columns - self.space.n_columns)]
        return Marginals(space, np.pad(self.probabilities, padding))


def finite_losses(values: Array) -> Array:
    """Return a user's modelled losses, which must be finite."""
    if not np.isfinite(values).all():
        raise ValueError(
            "loss_model holds NaN or infinity. Model a loss for every available action."
        )
    return values
