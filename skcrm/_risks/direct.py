"""The direct method: the loss that a model expects of the policy."""

import numpy as np

from skcrm._base.typing import Array
from skcrm._risks.ips import ips_terms


def direct_terms(values: Array, row_weight: Array | None = None) -> tuple[Array, Array]:
    """Return the rows' numerators and denominators for ``mean(values)``.

    With ``E_h[δ̂(x,·)]`` as the values, this is the direct method.
    """
    return ips_terms(np.ones_like(values), values, row_weight)
