"""Weights that leave the heaviest rows to the loss model."""

import numpy as np

from skcrm._base.typing import Array


def switched_weights(weights: Array, M: float) -> Array:
    """Return ``w`` where it is at most `M`, and 0 elsewhere.

    After Wang, Agarwal and Dudík (2017), "Optimal and Adaptive Off-policy Evaluation
    in Contextual Bandits".
    """
    return np.where(weights <= M, weights, 0.0)
