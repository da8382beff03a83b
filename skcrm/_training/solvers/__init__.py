"""Solvers, which know nothing of risks or policies."""

import sys
from typing import NamedTuple

from skcrm._base.typing import Array


class Solution(NamedTuple):
    """Where a solver stopped, after how many iterations, and if it was done."""

    coef: Array
    n_iter: int
    converged: bool


def report(verbose: int, iteration: int, value: float) -> None:
    """Print an iteration's objective to standard error, if asked to."""
    if verbose:
        print(f"iteration {iteration}: objective {value:.6g}", file=sys.stderr)
