"""Solvers, which know nothing of risks or policies."""

import sys
from typing import NamedTuple

from skcrm._base.typing import Array


class Solution(NamedTuple):
    """Where a solver stopped, after how many iterations, and if it was done."""

    coef: Array
    n_iter: int
    converged: bool


def is_small_gain(before: float, after: float, tol: float) -> bool:
    """Tell whether a value fell by no more than the share `tol` of itself."""
    # A value that tends to 0 would never meet a purely relative tolerance.
    return not before - after > tol * max(abs(after), 0.01)


def report(verbose: int, iteration: int, value: float) -> None:
    """Print an iteration's objective to standard error, if asked to."""
    if verbose:
        print(f"iteration {iteration}: objective {value:.6g}", file=sys.stderr)
