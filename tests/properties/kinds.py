"""A small seeded log for each kind of action, and a quick learner for it."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import Ridge

from skcrm import (
    BudgetClassifier,
    Candidates,
    ContinuousFeedback,
    CRMRanker,
    CRMRegressor,
    Feedback,
    PolicyTreeClassifier,
    RankingFeedback,
    StackedPOEMClassifier,
)


class Log(NamedTuple):
    X: Any
    actions: Any
    losses: Any
    propensities: Any
    kind: type

    @property
    def feedback(self):
        return self.kind(*self[1:4])

    def take(self, rows):
        return Log(*(column[rows] for column in self[:4]), self.kind)


def classes(n=120):
    """The best of three actions is 1 where the first feature is positive, else 0."""
    rng = np.random.default_rng(0)
    X, actions = rng.normal(size=(n, 2)), rng.integers(3, size=n)
    losses = (actions != (X[:, 0] > 0)) + 0.1 * rng.normal(size=n)
    return Log(X, actions, losses, np.full(n, 1 / 3), Feedback)


def slates(n=120):
    """Two of four candidates are shown, and their first feature brings clicks."""
    rng = np.random.default_rng(0)
    features, shown = rng.normal(size=(n, 4, 2)), rng.random((n, 4)).argsort()[:, :2]
    quality = np.take_along_axis(features[..., 0], shown, axis=1)
    losses = -1.0 * (quality > rng.logistic(size=(n, 2)) / 2)
    X = Candidates(features.reshape(-1, 2), [4] * n)
    return Log(X, shown, losses, np.tile([1 / 4, 1 / 3], (n, 1)), RankingFeedback)


def amounts(n=120):
    """The best amount is 5 plus twice the first feature."""
    rng = np.random.default_rng(0)
    X, actions = rng.normal(size=(n, 2)), rng.uniform(0, 10, size=n)
    losses = (actions - 5 - 2 * X[:, 0]) ** 2 / 10 + 0.3 * rng.normal(size=n)
    return Log(X, actions, losses, np.full(n, 0.1), ContinuousFeedback)


_TREE = PolicyTreeClassifier(prune=False, max_depth=1, random_state=0)
_MEMBERS = {"loss_models": [("ridge", Ridge())], "policies": []}

#: By name: an unfitted learner, which tests must clone, and the maker of its log.
LEARNERS = {
    "tree": (_TREE, classes),
    "budget": (
        BudgetClassifier(_TREE, costs={1: 1}, budget=0.3, random_state=0),
        classes,
    ),
    "stack": (StackedPOEMClassifier(**_MEMBERS, cv=2, random_state=0), classes),
    "ranker": (CRMRanker(cv=2, random_state=0), slates),
    "regressor": (CRMRegressor(cv=2, random_state=0), amounts),
}
