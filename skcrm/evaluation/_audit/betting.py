"""A one-sided test, by betting, that importance weights have a mean of at most 1.

Let ``y`` be a weight minus 1, so at least −1. Staking the share λ of one's capital on
each ``y`` in turn multiplies it by ``Π(1 + λy)``. If the mean of ``y`` is at most 0,
the capital grows a thousandfold in at most 1 of 1,000 logs, however heavy the weights
(Waudby-Smith and Ramdas, 2024). Its logarithm is at least ``λΣy − ψ(λ)Σy²``, with
``ψ(λ) = −log(1 − λ) − λ`` (Fan, Grama and Liu, 2015), so two sums are enough.
"""

import numpy as np
from scipy.special import logsumexp

from skcrm._base.typing import Array

#: The capital that counts as proof. It is split between the policy, the baseline and
#: the log itself, so a sound log is doubted in under 1 of 1,000 cases.
PROOF = float(np.log(3 * 1000))
#: Weights are divided by this, since propensities of two digits can be off as much.
SLACK = 1.02

_STAKES = 0.8 / 2.0 ** np.arange(12)


def log_capital(totals: Array, squares: Array) -> Array:
    """Return the log of the mean capital over a range of stakes, given Σy and Σy²."""
    gains = np.multiply.outer(totals, _STAKES)
    costs = np.multiply.outer(squares, -np.log1p(-_STAKES) - _STAKES)
    return logsumexp(gains - costs, axis=-1) - np.log(len(_STAKES))


def group_log_capital(sums: Array, mass: Array) -> Array:
    """Bet once on each group, given its sums of ``y`` in the last axis and its mass.

    The stake is the same for each decision, as it is in the estimate, except in the
    few largest groups, where it must be less for the capital to last.
    """
    bets = sums / np.maximum(mass, np.quantile(mass[mass > 0], 0.99))
    return log_capital(bets.sum(axis=-1), (bets**2).sum(axis=-1))
