"""The direct method, corrected by the importance-weighted residuals."""

from skcrm._base.typing import Array
from skcrm._risks.direct import direct_terms


def doubly_robust_terms(
    weights: Array, residuals: Array, expected: Array, row_weight: Array | None = None
) -> tuple[Array, Array]:
    """Return the rows' terms for ``mean(E_h[δ̂(x,·)] + w·(δ − δ̂(x,a)))``.

    Dudík, Langford and Li (2011), "Doubly Robust Policy Evaluation and Learning".
    """
    return direct_terms(expected + weights * residuals, row_weight)
