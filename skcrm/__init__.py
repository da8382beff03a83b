"""Counterfactual risk minimisation for scikit-learn."""

from skcrm._logs import BanditLog, Candidates, Feedback
from skcrm._policies.classifier import action_probability, sample_actions

__version__ = "0.1.0"

__all__ = [
    "BanditLog",
    "Candidates",
    "Feedback",
    "action_probability",
    "sample_actions",
]
