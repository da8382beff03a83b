"""The kinds of action, one file each, and the one place that tells which is at hand.

A space knows nothing of features or of how losses are weighed.
"""

from typing import Any

from skcrm._spaces.base import ActionSpace
from skcrm._spaces.continuous import Continuous
from skcrm._spaces.discrete import DiscreteSpace, LossTable
from skcrm._spaces.distribution import Distribution
from skcrm._spaces.multiclass import Binary, Multiclass
from skcrm._spaces.multilabel import Multilabel
from skcrm._spaces.ragged import Ragged
from skcrm._spaces.ranking.slates import Slates

__all__ = [
    "SPACES",
    "ActionSpace",
    "Binary",
    "Continuous",
    "DiscreteSpace",
    "Distribution",
    "LossTable",
    "Multiclass",
    "Multilabel",
    "Ragged",
    "infer_kind",
    "infer_space",
    "space_named",
]

#: The first that describes an input is its kind. A new kind goes at the front.
SPACES: list[type[ActionSpace]] = [
    Slates,
    Continuous,
    Ragged,
    Multilabel,
    Multiclass,
    Binary,
]


def infer_space(X: Any, y: Any, classes: Any = None) -> Any:
    """Return the space of a `Feedback`, or of checked actions, in the contexts `X`.

    `classes` lists the actions, where they can be listed. By default those of `y`.
    """
    return infer_kind(X, y).of(X, getattr(y, "actions", y), classes)


def infer_kind(X: Any, y: Any) -> type[ActionSpace]:
    """Return the class of `infer_space`'s result, without reading the actions."""
    return next(kind for kind in SPACES if kind.describes(X, y))


def space_named(name: str | None) -> type[ActionSpace] | None:
    """Return the kind that a fitted learner names in `action_space_`."""
    return next((kind for kind in SPACES if kind.name == name), None)
