"""Whatever users pass as a policy, behind one interface."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np

from skcrm._base.typing import Array
from skcrm._base.wrappers import unwrap
from skcrm._data import Feedback
from skcrm._data.checks import check_actions
from skcrm._data.chunks import is_chunked
from skcrm._data.indexing import take_rows
from skcrm._spaces import Distribution, Multilabel, infer_space, space_named


class Policy(ABC):
    """From contexts to a distribution over actions."""

    #: An array that belongs to the rows of one log, and is cut into blocks with it.
    per_row: Any = None
    needs_contexts = False

    @abstractmethod
    def distribution(self, X: Any, logged: Any = None) -> Distribution:
        """Return what the policy does on `X`.

        `logged`, the rows' feedback or actions, tells the kind of action to a policy
        that does not know it.
        """

    def on_block(self, per_row: Any, first_row: int) -> Self:
        """Return the policy for a block of the log, given its part of `per_row`."""
        return self


def as_policy(policy: Any, *, greedy: bool = False) -> Policy:
    """Return a model or an array as a `Policy`. `greedy` keeps its likeliest action."""
    if hasattr(policy, "predict") or hasattr(policy, "predict_proba"):
        return ModelPolicy(policy, greedy)
    table = policy if is_chunked(policy) else np.asarray(policy)
    if table.ndim not in (1, 2) or table.dtype.kind not in "biuf":
        raise ValueError(
            "A policy must be a fitted classifier, a vector with its probability of "
            "each logged action, or a table with a column for each action; got "
            f"{type(policy).__name__} of shape {table.shape} and type {table.dtype}."
        )
    if greedy and table.ndim == 1:
        raise ValueError(
            "greedy=True needs a classifier, or a table with a column for each "
            "action. In a vector, pass 1 where the policy picks the logged "
            "action and 0 elsewhere."
        )
    names = np.array(list(policy.columns)) if hasattr(policy, "columns") else None
    return TablePolicy(table, names, greedy)


@dataclass(eq=False)
class ModelPolicy(Policy):
    """A fitted estimator, pipeline or search.

    A classifier is asked through `predict_proba`, `predict` and `classes_`. A learner
    of a kind that its feedback declares answers ``__skcrm_distribution__(X)``.
    """

    model: Any
    greedy: bool = False
    needs_contexts = True

    def distribution(self, X: Any, logged: Any = None) -> Distribution:
        model, kind = self.model, self._kind
        if kind is not None and kind.feedback_class is not Feedback:
            learner, X = self._at_the_learner(X)
            distribution = learner.__skcrm_distribution__(X)
            return distribution.greedy() if self.greedy else distribution
        if isinstance(logged, Feedback) and type(logged) is not Feedback:
            space = infer_space(X, logged)
            if space.feedback_class is not Feedback:
                return space.point_mass(np.asarray(model.predict(X)))
        if self.greedy:
            predicted = self._predict(X)
            space = infer_space(X, predicted, getattr(model, "classes_", None))
            return space.point_mass(predicted)
        if not hasattr(model, "predict_proba"):
            raise ValueError(
                f"policy must be a fitted classifier with predict_proba; got "
                f"{type(model).__name__}. To judge its predictions, pass greedy=True."
            )
        table = model.predict_proba(X)
        if isinstance(table, list):
            space, table = (
                Multilabel(len(table)),
                _chances_of_one(table, model.classes_),
            )
        else:
            space = self._space(X)
        return space.from_table(_check_chances(table, "The policy's predict_proba"))

    def offered(self, X: Any) -> Distribution:
        """Return the distribution over what is on offer, which a pipeline may build."""
        if self._kind is None or not self._kind.has_candidates:
            return self.distribution(X)
        learner, X = self._at_the_learner(X)
        return ModelPolicy(learner, self.greedy).distribution(X)

    @property
    def _kind(self) -> Any:
        return space_named(getattr(unwrap(self.model)[1], "action_space_", None))

    def _at_the_learner(self, X: Any) -> tuple[Any, Any]:
        transformers, learner = unwrap(self.model)
        for transformer in transformers:
            X = transformer.transform(X)
        return learner, X

    def _predict(self, X: Any) -> Array:
        return check_actions(self.model.predict(X), name="The policy's prediction")

    def _space(self, X: Any) -> Any:
        # Only the shape of an action tells classes from labels.
        if self._kind is None:
            action = self._predict(take_rows(X, np.arange(1)))
        else:
            action = np.empty((1, 1) if self._kind is Multilabel else 1)
        return infer_space(X, action, getattr(self.model, "classes_", None))


@dataclass(eq=False)
class TablePolicy(Policy):
    """Probabilities for the rows of one log: of every action, or of the logged one."""

    per_row: Any
    names: Array | None = None
    greedy: bool = False
    first_row: int = 0

    def on_block(self, per_row: Any, first_row: int) -> Self:
        return replace(self, per_row=per_row, first_row=first_row)

    def distribution(self, X: Any, logged: Any = None) -> Distribution:
        table = _check_chances(self.per_row, "A policy's array", self.first_row)
        if table.ndim == 1:
            return LoggedChances(table)
        names = np.arange(table.shape[1]) if self.names is None else self.names
        distribution = infer_space(X, logged, names).from_table(table, self.first_row)
        if distribution.space.column_names is not None:
            _check_columns(names, getattr(logged, "actions", logged))
        return distribution.greedy() if self.greedy else distribution


@dataclass(eq=False)
class LoggedChances(Distribution):
    """A distribution of which only the logged actions' probabilities are known."""

    chances: Array
    space = None

    def prob(self, actions: Array) -> Array:
        return self.chances

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("Only the logged actions' probabilities are known.")

    sample = mode = _refuse


def _check_chances(table: Any, name: str, first_row: int = 0) -> Array:
    table = np.asarray(table, dtype=np.float64)
    is_bad = ~((table >= 0) & (table <= 1 + 1e-6))
    if is_bad.any():
        raise ValueError(
            f"{name} must give probabilities in [0, 1], but row "
            f"{first_row + np.argwhere(is_bad)[0, 0]} has {table[is_bad][0]}. Pass "
            "h(a|x), whose values add up to 1 over the actions: not weights, percent "
            "or logarithms."
        )
    return table


def _check_columns(names: Array, actions: Array) -> None:
    is_known = np.isin(actions, names)
    if not is_known.all():
        raise ValueError(
            "The policy's table has no column for the action "
            f"{actions[~is_known].tolist()[0]!r}. Number the actions from 0, or "
            "pass a data frame with the actions as its column names."
        )


def _chances_of_one(tables: list[Array], classes: list[Array]) -> Array:
    """Read a forest's array for each label, which has only the values that it saw."""
    if not np.isin(np.concatenate(classes), (0, 1)).all():
        raise ValueError(
            "A policy with several outputs must have only the classes 0 and 1 in "
            f"each; got {classes}. Fit it to a 0/1 matrix."
        )
    pairs = zip(tables, classes, strict=True)
    return np.column_stack([table @ (np.asarray(seen) == 1) for table, seen in pairs])
