"""Weights that fade smoothly as they grow."""

from skcrm._base.typing import Array


def shrunk_weights(weights: Array, s: float) -> Array:
    """Return ``s·w / (w² + s)``, which peaks at ``w = √s``. `s` may be infinite.

    Su, Dimakopoulou, Krishnamurthy and Dudík (2020), "Doubly robust off-policy
    evaluation with shrinkage".
    """
    return weights / (1 + weights**2 / s)
