"""The paper's calibration of M and λ."""

import numpy as np

from skcrm._data import Feedback
from skcrm._learners.linear.poem import resolve_loss_shift
from skcrm._risks import IPS
from skcrm._risks.rows import WeightedRows


def suggest_param_grid(
    feedback: Feedback, *, loss_shift: float | str | None = "max"
) -> dict[str, list[float]]:
    """Return the paper's values of `M` and `lam` for a log.

    `M` is the 90th over the 10th percentile of the propensities, and at least e.
    `lam` runs by factors of ten from ``1e-6·λ*`` to ``λ*``, at which the logger's own
    POEM objective is 0. Under a nearly uniform logger that `M` is too small for a good
    policy: add "auto" to the list.

    Parameters
    ----------
    feedback : Feedback
        The log's feedback.
    loss_shift : "max", float or None, default="max"
        What is subtracted from the losses first, as in `POEMClassifier`.

    Returns
    -------
    dict
        ``{"M": [...], "lam": [...]}``, for
        :class:`~sklearn.model_selection.GridSearchCV`.
    """
    if not isinstance(feedback, Feedback):
        raise ValueError(
            "feedback must be a Feedback, such as log.feedback; got "
            f"{type(feedback).__name__}."
        )
    losses = np.asarray(feedback.losses)
    shifted = losses - resolve_loss_shift(loss_shift, losses.max())
    if np.ptp(losses) == 0:
        raise ValueError(
            "Every logged loss is equal, so there is nothing to tune. Check the loss "
            "column, or log more rows."
        )
    row_weight = (
        None if feedback.row_weight is None else np.asarray(feedback.row_weight)
    )
    rows = WeightedRows(np.ones(len(losses)), shifted / np.ptp(losses), row_weight)
    risk = IPS(n_rows=len(losses))
    mean, error = risk.estimate(risk.moments(rows))
    largest = abs(mean) / error
    low, high = np.percentile(np.asarray(feedback.propensities), [10, 90])
    return {
        "M": [max(float(high / low), np.e)],
        "lam": (largest * np.logspace(-6, 0, 7)).tolist(),
    }
