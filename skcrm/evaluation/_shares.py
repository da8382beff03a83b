"""How much of a log each of several loggers wrote."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skcrm._base.parameters import check_number
from skcrm._base.typing import Array
from skcrm._data.checks import check_sample_weight


def estimate_logger_shares(
    probabilities: Any,
    *,
    sample_weight: Any = None,
    max_iter: int = 10_000,
    tol: float = 1e-8,
) -> Array:
    """Find the mixture of known loggers that makes the logged actions likeliest.

    Expectation-maximisation sums over each row's unknown source; picking the
    likeliest source would be biased. The log's propensities are then
    ``probabilities @ shares``, provided that rows went to the loggers independently
    of their context.

    Parameters
    ----------
    probabilities : array-like of shape (n_rows, n_loggers)
        Each logger's probability of each logged action; see `action_probability`.
    sample_weight : array-like of shape (n_rows,), default=None
        How often each row counts. For a down-sampled log, its row weights.
    max_iter : int, default=10000
        The most steps to take.
    tol : float, default=1e-8
        Stop when the mean log-likelihood is provably this close to its maximum.

    Returns
    -------
    ndarray of shape (n_loggers,)
        The shares, which add up to 1. Loggers that agree on every row share equally.

    Examples
    --------
    >>> from skcrm.evaluation import estimate_logger_shares
    >>> estimate_logger_shares([[0.5, 0], [0, 0.5], [0, 0.5], [0, 0.5]])
    array([0.25, 0.75])
    """
    check_number("max_iter", max_iter, 1, integer=True)
    check_number("tol", tol, 0)
    table = _check_table(probabilities)
    mass = check_sample_weight(sample_weight, len(table))
    if not mass.any():
        raise ValueError("sample_weight is zero in every row. Let some row count.")
    # A row's scale cancels, and multilabel probabilities can be tiny.
    table = (table / table.max(axis=1, keepdims=True))[mass > 0]
    mass = mass[mass > 0] / mass.sum()
    shares = np.full(table.shape[1], 1 / table.shape[1])
    for _ in range(max_iter):
        slopes = (mass / (table @ shares)) @ table
        shares *= slopes
        # The log-likelihood is concave, so its largest slope bounds what is left.
        if slopes.max() - 1 <= tol:
            break
    else:
        warnings.warn(
            f"The shares did not settle in {max_iter} steps, as happens when loggers "
            "are much alike. Raise max_iter or tol.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return shares / shares.sum()


def _check_table(probabilities: Any) -> Array:
    table = np.asarray(probabilities, dtype=np.float64)
    if table.ndim != 2 or not table.size:
        raise ValueError(
            "probabilities must have a row for each logged action and a column for "
            f"each logger; got shape {table.shape}."
        )
    bad = ~((table >= 0) & (table <= 1))
    if bad.any():
        raise ValueError(
            f"probabilities must be in [0, 1], but row {np.argwhere(bad)[0, 0]} has "
            f"{table[bad][0]}. Pass each logger's probability of the logged action."
        )
    if not table.any(axis=1).all():
        raise ValueError(
            f"No logger could have taken the action of row {table.any(axis=1).argmin()}"
            ". Add a column for the missing logger, or remove the row."
        )
    return table
