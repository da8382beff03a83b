"""A scikit-learn scorer that needs a log, and no labels."""

import warnings
from typing import Any

import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest

from skcrm._base.parameters import check_number, check_option
from skcrm._logs import BanditLog, as_feedback
from skcrm._logs.columns import check_same_length, check_sample_weight
from skcrm._logs.rows import count_rows
from skcrm._policies.classifier import policy_distribution
from skcrm._risks.ips import ips_terms
from skcrm._risks.snips import snips_terms
from skcrm.exceptions import OverlapWarning


class CounterfactualScorer:
    """Minus a policy's estimated risk. See `make_counterfactual_scorer`."""

    def __init__(self, method: str, M: float | None, greedy: bool) -> None:
        self.method, self.M, self.greedy = method, M, greedy

    def __call__(
        self,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        losses: Any = None,
        propensities: Any = None,
        sample_weight: Any = None,
    ) -> float:
        """Return the score of a fitted classifier on a log."""
        if isinstance(X, BanditLog) and y is None:
            X, y = X.X, X.feedback
        feedback = as_feedback(y, losses, propensities)
        if feedback is None:
            raise ValueError(
                "Scoring needs the log's losses and propensities, and got none. Either "
                "pass y=Feedback(actions, losses, propensities), or call "
                "sklearn.set_config(enable_metadata_routing=True), so that losses= and "
                "propensities= reach the scorer. With true labels, as in a pipeline "
                "that holds a BanditLogger, use a supervised scorer instead."
            )
        n = len(feedback)
        check_same_length(X=count_rows(X), feedback=n)
        repeats = check_sample_weight(1 if sample_weight is None else sample_weight, n)
        mass = repeats if feedback.row_weight is None else repeats * feedback.row_weight
        space, table = policy_distribution(
            estimator, X, greedy=self.greedy, actions=feedback.actions
        )
        weights = space.probability_of(table, space.encode(feedback.actions))
        weights = weights / feedback.propensities
        total, rest = mass @ weights, mass @ weights - (mass * weights).max()
        is_collapsed = n >= 10 and rest < 1e-3 * min(total, mass.sum())
        if total < 1e-3 * mass.sum() or is_collapsed:
            warnings.warn("No overlap: the score is -inf.", OverlapWarning, 2)
            return -np.inf
        terms = ips_terms if self.method == "ips" else snips_terms
        a, b = terms(np.minimum(weights, self.M or np.inf), feedback.losses, mass)
        return -float(a.sum() / b.sum())

    def get_metadata_routing(self) -> MetadataRequest:
        """Request the log's columns under metadata routing."""
        request = MetadataRequest(owner=type(self).__name__)
        for name in ("losses", "propensities", "sample_weight"):
            request.score.add_request(param=name, alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        return True


def make_counterfactual_scorer(
    method: str = "snips", *, M: float | None = None, greedy: bool = False
) -> CounterfactualScorer:
    """Return a scorer that gives minus the risk estimated from a log."""
    check_option("method", method, ("ips", "snips"))
    check_number("M", M, 0, brackets="(]", options=[None])
    return CounterfactualScorer(method, M, greedy)
