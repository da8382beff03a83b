"""Inverse propensity scoring: the risk behind POEM."""

import numpy as np

from skcrm._base.typing import Array


def ips_terms(
    weights: Array, losses: Array, row_weight: Array | None = None
) -> tuple[Array, Array]:
    """Return the rows' numerators and denominators for ``mean(w·δ)``.

    Swaminathan and Joachims (2015), equation 2. Its standard error takes
    `bessel_factor`.
    """
    if row_weight is None:
        return weights * losses, np.ones_like(weights)
    return row_weight * weights * losses, row_weight
