"""Importance weights for actions with too many labels for the exact ones."""

from skcrm._base.typing import Array


def low_order_weights(label_weights: Array) -> tuple[Array, Array]:
    """Return the first-order part of ``Π_j w_j``, and its second-order term.

    With ``u_j = w_j − 1``, the product is ``1 + Σ_j u_j + Σ_{j<k} u_j·u_k + …``. The
    first order, ``Σ_j w_j − q + 1``, is unbiased for a loss that is additive over
    labels; with the second, for one in which labels interact in pairs. Their variance
    grows as a power of q, where the product's grows exponentially.
    """
    excess = label_weights - 1
    total = excess.sum(axis=1)
    return 1 + total, (total**2 - (excess**2).sum(axis=1)) / 2
