"""A pessimistic IPS whose terms grow only logarithmically in the weight."""

import numpy as np

from skcrm._base.typing import Array


def smoothed_losses(weights: Array, losses: Array, eta: float) -> Array:
    """Return ``−log(1 − η·w·δ) / η`` for losses that are at most 0.

    Sakhi, Aouali, Alquier and Chopin (2024), "Logarithmic Smoothing for Pessimistic
    Off-Policy Evaluation, Selection and Learning".
    """
    return -np.log1p(-eta * weights * losses) / eta
