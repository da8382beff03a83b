"""A signed sum of several ratios over the same rows, with their covariances.

A self-normalised doubly robust risk is the sum of two ratios, and a paired
comparison is a difference. *Columns* stack the rows' numerators and denominators as
``a₁, b₁, a₂, b₂, …``. With one ratio, this is `ratio_estimate`.
"""

import numpy as np

from skcrm._base.typing import Array


def column_moments(columns: Array, repeats: Array | None = None) -> Array:
    """Return the columns' sums, on top of their sums of products. Blocks add up."""
    many = columns if repeats is None else columns * repeats
    return np.vstack([many.sum(axis=1), many @ columns.T])


def ratio_sum_slopes(sums: Array, signs: Array | float = 1.0) -> Array:
    """Return the gradient of ``Σ sign·Σa/Σb`` in the columns' sums."""
    a, b = sums[::2], sums[1::2]
    return np.column_stack([signs / b, -signs * (a / b) / b]).ravel()


def ratio_sum_estimate(
    moments: Array, signs: Array | float = 1.0
) -> tuple[float, float]:
    """Return ``Σ sign·Σa/Σb`` and its standard error by the delta method."""
    sums, products = moments[0], moments[1:]
    slopes = ratio_sum_slopes(sums, signs)
    # Rounding can push a variance of 0 just below it.
    variance = max(slopes @ products @ slopes, 0.0)
    return float(np.sum(signs * sums[::2] / sums[1::2])), float(np.sqrt(variance))
