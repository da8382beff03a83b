"""Self-normalised inverse propensity scoring: the risk behind Norm-POEM."""

from skcrm._base.typing import Array


def snips_terms(
    weights: Array, losses: Array, row_weight: Array | None = None
) -> tuple[Array, Array]:
    """Return the rows' numerators and denominators for ``Σw·δ / Σw``.

    Swaminathan and Joachims (2015), equation 7. Centre the losses first, or the sums
    of squares cancel; scale the weights to at most 1, or they may overflow.
    """
    if row_weight is not None:
        weights = row_weight * weights
    return weights * losses, weights
