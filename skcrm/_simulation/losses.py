"""Losses of actions against true labels, and noise in those labels."""

from collections.abc import Callable

import numpy as np

from skcrm._base.typing import Array


def zero_one(y: Array, actions: Array) -> Array:
    """Return 1 where anything in the row is wrong."""
    return hamming(y, actions) > 0


def hamming(y: Array, actions: Array) -> Array:
    """Return the number of wrong labels a row. A class counts as one label."""
    return (y != actions).reshape(len(y), -1).sum(axis=1)


def one_minus_f1(y: Array, actions: Array) -> Array:
    """Return 1 − F1 a row, which is 0 where both sets of labels are empty."""
    if y.ndim == 1:
        return zero_one(y, actions)
    sizes = (y != 0).sum(axis=1) + (actions != 0).sum(axis=1)
    return hamming(y, actions) / np.maximum(sizes, 1)


LOSSES: dict[str, Callable[[Array, Array], Array]] = {
    "hamming": hamming,
    "zero_one": zero_one,
    "f1": one_minus_f1,
}


def corrupt(y: Array, classes: Array, rate: float, rng: np.random.RandomState) -> Array:
    """Flip each label, or move each row to another class, with probability `rate`."""
    hit = rng.random_sample(y.shape) < rate
    if y.ndim == 2:
        return np.where(hit, 1 - y, y)
    steps = rng.randint(1, len(classes), size=len(y))
    others = classes[(np.searchsorted(classes, y) + steps) % len(classes)]
    return np.where(hit, others, y)
