"""Passing a seed on to the estimators that users supply."""

from typing import Any

import numpy as np
from sklearn.base import clone

MAX_SEED = np.iinfo(np.int32).max


def seeded_clone(estimator: Any, rng: np.random.RandomState) -> Any:
    """Return a copy in which every unset `random_state` is drawn from `rng`."""
    estimator = clone(estimator)
    seeds = {
        name: rng.randint(MAX_SEED)
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    }
    return estimator.set_params(**seeds) if seeds else estimator
