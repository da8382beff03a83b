"""Any classifier as a policy, through `predict_proba`, `predict` and `classes_`."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from skcrm._base.parameters import check_number
from skcrm._base.typing import Array, Seed
from skcrm._base.wrappers import unwrap
from skcrm._data import Candidates
from skcrm._data.checks import check_actions, check_same_length
from skcrm._data.indexing import count_rows, take_rows
from skcrm._spaces import ActionSpace, Multiclass, Multilabel, Ragged


def action_probability(policy: Any, X: Any, actions: Any) -> Array:
    """Return the probability that a policy gives to each row's action.

    Parameters
    ----------
    policy : fitted classifier
        Any classifier or pipeline with `predict_proba`.
    X : array-like, sparse matrix or Candidates of shape (n_rows, n_features)
        The contexts.
    actions : array-like of shape (n_rows,) or (n_rows, n_labels)
        One action a row.

    Returns
    -------
    ndarray of shape (n_rows,)
        ``h(a|x)``; 0 for an action that the policy never saw.
    """
    actions = check_actions(actions)
    check_same_length(X=count_rows(X), actions=len(actions))
    space, probabilities = policy_distribution(policy, X, actions=actions)
    return space.probability_of(probabilities, space.encode(actions))


def sample_actions(
    policy: Any,
    X: Any,
    *,
    epsilon: float = 0.0,
    random_state: Seed | np.random.Generator = None,
) -> tuple[Array, Array]:
    """Draw an action for each row, with the propensity to log beside it.

    Parameters
    ----------
    policy : fitted classifier
        Any classifier or pipeline with `predict_proba`.
    X : array-like, sparse matrix or Candidates of shape (n_rows, n_features)
        The contexts.
    epsilon : float, default=0.0
        The chance of a uniform draw, label by label for multilabel actions.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the draws. The same integer repeats them, which makes the
        propensities false over several calls: when serving, leave it None.

    Returns
    -------
    actions : ndarray of shape (n_rows,) or (n_rows, n_labels)
        The actions drawn.
    propensities : ndarray of shape (n_rows,)
        Their probabilities under the distribution sampled, exploration included.
    """
    check_number("epsilon", epsilon, 0, 1, brackets="[]")
    if isinstance(random_state, np.random.Generator):
        random_state = np.random.RandomState(random_state.bit_generator)
    space, probabilities = policy_distribution(*_at_the_candidates(policy, X))
    probabilities = (1 - epsilon) * probabilities + epsilon * space.uniform()
    codes = space.sample(probabilities, check_random_state(random_state))
    propensities = space.probability_of(probabilities, codes)
    if not propensities.all():
        raise ValueError(
            f"The action drawn for row {propensities.argmin()} has a probability below "
            "the smallest float64, so it cannot be logged. Use fewer labels, a sharper "
            "policy or a smaller epsilon."
        )
    return space.decode(codes), propensities


def policy_distribution(
    policy: Any, X: Any, *, greedy: bool = False, actions: Array | None = None
) -> tuple[ActionSpace, Array]:
    """Return a classifier's action space, and its probabilities on `X` as entries.

    With `greedy`, the predicted action has probability 1. Those of the checked
    `actions` that the classifier never saw join the space, with probability 0.
    """
    if greedy:
        space, probabilities = _from_predict(policy, X)
    else:
        space, probabilities = _from_predict_proba(policy, X)
    if actions is not None and isinstance(space, Multiclass):
        unknown = space.unknown(actions)
        if unknown.size:
            space = Multiclass(np.concatenate([space.classes, unknown]))
            probabilities = np.pad(probabilities, [(0, 0), (0, unknown.size)])
    return space, probabilities


def _at_the_candidates(policy: Any, X: Any) -> tuple[Any, Any]:
    """Run a pipeline up to its learner, if only that sees which actions are offered."""
    transformers, learner = unwrap(policy)
    if getattr(learner, "action_space_", None) != "candidates":
        return policy, X
    for transformer in transformers:
        X = transformer.transform(X)
    return learner, X


def _from_predict(policy: Any, X: Any) -> tuple[ActionSpace, Array]:
    predicted = check_actions(policy.predict(X), name="The policy's prediction")
    space: ActionSpace
    if isinstance(X, Candidates):
        space = Ragged.of(X)
    elif predicted.ndim == 2:
        space = Multilabel(predicted.shape[1])
    else:
        classes = np.asarray(getattr(policy, "classes_", predicted))
        space = Multiclass(np.union1d(classes, predicted))
    return space, space.indicators(space.encode(predicted)).astype(np.float64)


def _from_predict_proba(policy: Any, X: Any) -> tuple[ActionSpace, Array]:
    if not hasattr(policy, "predict_proba"):
        raise ValueError(
            f"policy must be a fitted classifier with predict_proba; got "
            f"{type(policy).__name__}. To judge its predictions, pass greedy=True."
        )
    table = policy.predict_proba(X)
    space: ActionSpace
    if isinstance(table, list):
        # A forest gives one array a label, with only the values that it has seen.
        if not np.isin(np.concatenate(policy.classes_), (0, 1)).all():
            raise ValueError(
                "A policy with several outputs must have only the classes 0 and 1 in "
                f"each; got {policy.classes_}. Fit it to a 0/1 matrix."
            )
        pairs = zip(table, policy.classes_, strict=True)
        table = np.column_stack([part @ (np.asarray(c) == 1) for part, c in pairs])
        space = Multilabel(table.shape[1])
    elif isinstance(X, Candidates):
        space = Ragged.of(X)
        table = space.from_table(np.asarray(table))
    elif policy.predict(take_rows(X, np.arange(1))).ndim == 2:
        space = Multilabel(table.shape[1])
    elif len(policy.classes_) == table.shape[1]:
        space = Multiclass(np.asarray(policy.classes_))
    else:  # A pipeline that builds Candidates itself: the columns are positions.
        space = Multiclass(np.arange(table.shape[1]))
    return space, _check_probabilities(space, np.asarray(table, dtype=np.float64))


def _check_probabilities(space: ActionSpace, probabilities: Array) -> Array:
    is_valid = probabilities.min() >= 0 and probabilities.max() <= 1 + 1e-6
    if is_valid and isinstance(space, Multilabel):
        return np.minimum(probabilities, 1)
    totals = space.row_sums(probabilities)
    if not (is_valid and np.allclose(totals, 1, atol=1e-3)):
        raise ValueError(
            "The policy's predict_proba must give probabilities in [0, 1], with no "
            "NaN, that add up to 1 over the classes. Check the policy and its input."
        )
    # Rounding in float32 must not reach the logged propensities.
    return probabilities / space.per_entry(totals)
