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
    codes: Array,
    propensities: Array,
    mass: Array,
    offered: Array,
    is_complete: bool,
    groups: Array | None = None,
) -> Agreement:
    """Test the actions numbered by `codes`; `offered` is each one's mass of rows.

    Unless the actions are all that exist, those seen were picked by luck, and only an
    excess is tested. The rows of one action in one of the numbered `groups` count as
    one event.
    """
    n_actions = len(offered)
    # Unequal row weights make `offered` itself vary from log to log.
    noise = len(mass) * mass.var()
    events = np.arange(len(codes))
    if groups is not None:
        events = np.unique(groups * n_actions + codes, return_inverse=True)[1]
    action_of = np.zeros(events.max() + 1, dtype=np.intp)
    action_of[events] = codes

    def totals(weights: Array) -> tuple[Array, Array, float]:
        sizes = np.bincount(events, weights)
        total = np.bincount(action_of, sizes, n_actions)
        return total, np.bincount(action_of, sizes**2, n_actions) + noise, sizes.max()

    # Capping only lowers a sum, so an excess stays proof, and no one row decides.
    cap = min(10 * n_actions, max(len(codes) / 10, 1))
    capped, variance, _ = totals(mass / np.maximum(propensities, 1 / cap))
    p_values, seen = np.ones(n_actions), capped > 0
    rate = capped[seen] / variance[seen]
    p_values[seen] = gammainc(capped[seen] * rate, offered[seen] * rate)
    # The floor only keeps squares finite; such a row voids the test for a deficit.
    total, variance, heaviest = totals(mass / np.maximum(propensities, 1e-100))
    if is_complete:
        # The next event might have been this action, with the heaviest weight.
        padded = total + heaviest
        rate = padded / (variance + heaviest**2)
        p_values = np.minimum(p_values, gammaincc(padded * rate, offered * rate))
    worst = int(p_values.argmin())
    p_value = min(2 * n_actions * p_values[worst], 1.0)
    return Agreement(float(p_value), worst, float(total[worst] / offered[worst]))
