"""Warnings that skcrm issues."""

__all__ = ["NoFeedbackWarning", "OverlapWarning"]


class NoFeedbackWarning(UserWarning):
    """A learner got no losses and no propensities, and took `y` for true labels."""


class OverlapWarning(UserWarning):
    """The log says too little about a policy.

    The causes are propensity overfitting (a mean importance weight far from 1),
    collapse (nearly all weight on one row), too few effective rows, and a log that
    offers nothing to compare or is likely to be misread.
    """
