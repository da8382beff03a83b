"""The ratio of two sums over rows, which IPS and SNIPS both are.

With a numerator ``a`` and a denominator ``b`` for each row::

    estimate = Σa / Σb        standard error = sqrt(Σ(a − estimate·b)²) / Σb

So five sums say everything, and blocks of rows are merged by adding them.
"""

import numpy as np

from skcrm._base.typing import Array


def ratio_sums(a: Array, b: Array, repeats: Array | None = None) -> Array:
    """Return ``Σa, Σb, Σa², Σab, Σb²``, with each row counted `repeats` times."""
    many_a, many_b = (a, b) if repeats is None else (repeats * a, repeats * b)
    return np.array([many_a.sum(), many_b.sum(), many_a @ a, many_a @ b, many_b @ b])


def ratio_estimate(sums: Array) -> tuple[float, float]:
    """Return the ratio and its standard error by the delta method.

    Swaminathan and Joachims (2015), "The Self-Normalized Estimator for Counterfactual
    Learning", equations 7 and 8.
    """
    a, b, aa, ab, bb = sums
    ratio = a / b
    # Rounding can push a spread of 0 just below it.
    spread = max(aa - 2 * ratio * ab + ratio**2 * bb, 0.0)
    return float(ratio), float(np.sqrt(spread) / b)


def ratio_bound(sums: Array, lam: float) -> tuple[float, Array]:
    """Return ``estimate + lam · standard error``, and its gradient in the sums."""
    _, b, _, ab, bb = sums
    ratio, error = ratio_estimate(sums)
    ratio_slopes = np.array([1, -ratio, 0, 0, 0]) / b
    if error == 0:
        return ratio, ratio_slopes
    spread_slopes = np.array([0, 0, 1, -2 * ratio, ratio**2])
    spread_slopes += 2 * (ratio * bb - ab) * ratio_slopes
    error_slopes = spread_slopes / (2 * error * b) / b
    error_slopes[1] -= error / b
    return ratio + lam * error, ratio_slopes + lam * error_slopes


def ratio_row_slopes(a: Array, b: Array, slopes: Array) -> tuple[Array, Array]:
    """Carry a gradient in the five sums back to each row's ``a`` and ``b``."""
    on_a, on_b, on_aa, on_ab, on_bb = slopes
    return on_a + 2 * on_aa * a + on_ab * b, on_b + on_ab * a + 2 * on_bb * b


def bessel_factor(n_rows: float) -> float:
    """Return ``sqrt(n / (n − 1))``, the usual factor of a mean's standard error."""
    return float(np.sqrt(n_rows / (n_rows - 1))) if n_rows > 1 else 1.0
