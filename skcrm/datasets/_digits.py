"""A multilabel set that needs no download."""

import numpy as np
from sklearn.datasets import load_digits

from skcrm._base.typing import Array

# The lit segments of 0 to 9: a is the top, b to f go clockwise, g is the middle.
_LIT = (
    "abcdef",
    "bc",
    "abdeg",
    "abcdg",
    "bcfg",
    "acdfg",
    "acdefg",
    "abc",
    "abcdefg",
    "abcdfg",
)


def load_digit_segments() -> tuple[Array, Array]:
    """Load scikit-learn's digits, labelled with the segments of a display.

    The images are E. Alpaydin and C. Kaynak's, and come with scikit-learn.

    Returns
    -------
    X : ndarray of shape (1797, 64)
        The pixels, scaled to [0, 1].
    Y : ndarray of shape (1797, 7)
        1 for each segment that the digit lights: top, upper right, lower right,
        bottom, lower left, upper left, middle.

    Examples
    --------
    >>> from skcrm.datasets import load_digit_segments
    >>> X, Y = load_digit_segments()
    >>> Y[1]  # a one
    array([0, 1, 1, 0, 0, 0, 0])
    """
    pixels, digits = load_digits(return_X_y=True)
    segments = np.array([[name in lit for name in "abcdefg"] for lit in _LIT], int)
    return pixels / 16, segments[digits]
