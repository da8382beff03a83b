"""A test of the propensities against how often the actions were taken.

Whatever the logger, ``Σ 1{action = a} / p`` has as its mean the number of rows in
which it could take ``a``. A filter after the draw, or propensities that belong to
another action, break that. Each sum is judged as a weighted count of rare events, by
the Gamma bounds of Fay and Feuer (1997), which hold up under heavy weights.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammainc, gammaincc

from skcrm._base.typing import Array


class Agreement(NamedTuple):
    """The p-value over all actions, and the action that fits worst."""

    p_value: float
    code: int
    #: Its inverse propensities' sum, over what that should be.
    ratio: float


def measure_agreement(
    codes: Array, propensities: Array, mass: Array, offered: Array, is_complete: bool
) -> Agreement:
    """Test the actions numbered by `codes`; `offered` is each one's mass of rows.

    Unless the actions are all that exist, those seen were picked by luck, and only an
    excess is tested.
    """
    n_actions = len(offered)
    # Unequal row weights make `offered` itself vary from log to log.
    noise = len(mass) * mass.var()

    def totals(weights: Array) -> tuple[Array, Array]:
        total = np.bincount(codes, weights, n_actions)
        return total, np.bincount(codes, weights**2, n_actions) + noise

    # Capping only lowers a sum, so an excess stays proof, and no one row decides.
    cap = min(10 * n_actions, max(len(codes) / 10, 1))
    capped, variance = totals(mass / np.maximum(propensities, 1 / cap))
    p_values, seen = np.ones(n_actions), capped > 0
    rate = capped[seen] / variance[seen]
    p_values[seen] = gammainc(capped[seen] * rate, offered[seen] * rate)
    # The floor only keeps squares finite; such a row voids the test for a deficit.
    weights = mass / np.maximum(propensities, 1e-100)
    total, variance = totals(weights)
    if is_complete:
        # The next row might have been this action, with the heaviest weight.
        padded = total + weights.max()
        rate = padded / (variance + weights.max() ** 2)
        p_values = np.minimum(p_values, gammaincc(padded * rate, offered * rate))
    worst = int(p_values.argmin())
    p_value = min(2 * n_actions * p_values[worst], 1.0)
    return Agreement(float(p_value), worst, float(total[worst] / offered[worst]))
