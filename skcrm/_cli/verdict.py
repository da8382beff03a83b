"""A model against the logger, with remedies that a command's user can follow."""

import warnings
from typing import Any

from skcrm._risks.summary import NoOverlapError
from skcrm.evaluation import Comparison, compare
from skcrm.exceptions import OverlapWarning


def judge(
    model: Any,
    X: Any,
    feedback: Any,
    known_losses: list[float],
    *,
    greedy: bool = False,
) -> Comparison:
    """Compare with the logger. The result's notes say what a warning would.

    `known_losses` were seen elsewhere: these rows alone may lack a rare outcome.
    """
    losses = [feedback.losses.min(), feedback.losses.max(), *known_losses]
    low, high = min(losses), max(losses)
    loss_range = (low, high) if known_losses and low < high else None
    with warnings.catch_warnings(action="ignore", category=OverlapWarning):
        try:
            result = compare(model, X, feedback, greedy=greedy, loss_range=loss_range)
        except NoOverlapError as error:
            # The library's remedies are settings that the commands do not have.
            raise ValueError(
                "No overlap: the policy almost never takes the actions of the "
                f"{len(feedback):,} rows that should judge it. Log more rows, with "
                "more exploration, and name the actions alike throughout."
            ) from error
    return result


def explain_risk(is_reward: bool) -> list[str]:
    """Say what a verdict's figures are."""
    risk = "minus the mean reward" if is_reward else "the mean loss"
    return [f"Risk is {risk}: lower is better. The baseline is the logger."]
