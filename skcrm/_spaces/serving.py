"""Drawing actions from a fitted policy, and asking for their probabilities."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from skcrm._base.parameters import check_number
from skcrm._base.typing import Array, Seed
from skcrm._base.wrappers import unwrap
from skcrm._data.checks import check_same_length
from skcrm._data.indexing import count_rows
from skcrm._spaces.fixed import FixedPolicy
from skcrm._spaces.policy import ModelPolicy


def action_probability(policy: Any, X: Any, actions: Any) -> Array:
    """Return the probability that a policy gives to each row's action.

    Parameters
    ----------
    policy : fitted model, FixedPolicy or callable
        Any classifier or pipeline with `predict_proba`, or decisions.
    X : array-like, sparse matrix or Candidates of shape (n_rows, n_features)
        The contexts.
    actions : array-like of shape (n_rows,) or (n_rows, n_labels)
        One action per row.

    Returns
    -------
    ndarray of shape (n_rows,)
        ``h(a|x)``; 0 for an action that the policy never saw.
    """
    distribution = ModelPolicy(_as_model(policy)).distribution(X)
    actions = distribution.space.check_actions(actions)
    check_same_length(X=count_rows(X), actions=len(actions))
    return distribution.including(actions).prob(actions)


def sample_actions(
    policy: Any,
    X: Any,
    *,
    epsilon: float = 0.0,
    greedy: bool = False,
    available: Any = None,
    random_state: Seed | np.random.Generator = None,
) -> tuple[Array, Array]:
    """Draw an action for each row, with the propensity to log beside it.

    Parameters
    ----------
    policy : fitted model, FixedPolicy or callable
        Any classifier or pipeline with `predict_proba`, or decisions.
    X : array-like, sparse matrix or Candidates of shape (n_rows, n_features)
        The contexts.
    epsilon : float, default=0.0
        The chance of a uniform draw, label by label for multilabel actions.
    greedy : bool, default=False
        Whether to explore around `predict`, and not around `predict_proba`.
    available : array-like of bool, data frame or list of str, default=None
        The actions that may be taken, for all rows or for each: a mask laid out like
        `predict_proba`, a frame with a column for each action, or their names. The
        policy and the exploration both keep to them.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the draws. The same integer repeats them, which makes the
        propensities false over several calls: when serving, leave it None.

    Returns
    -------
    actions : ndarray of shape (n_rows,) or (n_rows, n_labels)
        The actions drawn. A ranker gives slates, with a column for each slot.
    propensities : ndarray of shape (n_rows,) or (n_rows, n_slots)
        Their probabilities under the distribution sampled, exploration included. Each
        slot's is conditional on the slots above it.
    """
    check_number("epsilon", epsilon, 0, 1, brackets="[]")
    if isinstance(random_state, np.random.Generator):
        random_state = np.random.RandomState(random_state.bit_generator)
    distribution = ModelPolicy(_as_model(policy), greedy).offered(X)
    rule = unwrap(_as_model(policy))[1]
    if epsilon and isinstance(rule, FixedPolicy) and rule.classes is None:
        distribution.space.require_declared_classes()
    if available is None:
        distribution = distribution.explore(epsilon)
    else:
        has_ranks = greedy and hasattr(policy, "predict_proba")
        ranks = ModelPolicy(policy).offered(X) if has_ranks else None
        distribution = distribution.explore_within(available, epsilon, ranks)
    actions, propensities = distribution.draw(check_random_state(random_state))
    if not propensities.all():
        raise ValueError(
            f"The action drawn for row {propensities.argmin()} has a probability below "
            "the smallest float64, so it cannot be logged. Use fewer labels, a sharper "
            "policy or a smaller epsilon."
        )
    return actions, propensities


def _as_model(policy: Any) -> Any:
    is_rule = isinstance(policy, str) or callable(policy)
    return FixedPolicy(policy) if is_rule and not hasattr(policy, "predict") else policy
