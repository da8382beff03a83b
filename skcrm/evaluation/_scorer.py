"""A scikit-learn scorer that needs a log, and no labels."""

import warnings
from dataclasses import MISSING, dataclass, fields
from typing import Any

import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest

from skcrm._base.parameters import check_number, check_option
from skcrm._base.typing import Seed
from skcrm._data import BanditLog, as_feedback
from skcrm._risks import Risk, make_risk
from skcrm._risks.summary import no_overlap_message, summarise
from skcrm._spaces.policy import feedback_class_of
from skcrm.evaluation._doubts import alarms, warn
from skcrm.evaluation._evidence import Evidence
from skcrm.evaluation._intervals.rule import IntervalRule
from skcrm.evaluation._weighing import weigh
from skcrm.exceptions import OverlapWarning


@dataclass(frozen=True, repr=False, eq=False)
class CounterfactualScorer:
    """Minus a policy's estimated risk. Made by `make_counterfactual_scorer`."""

    # A fitted search pickles its scorer, which must outlive a move of this file.
    __module__ = "skcrm.evaluation"

    method: str
    M: float | None = None
    greedy: bool = False
    confidence: float | None = None
    loss_range: tuple[float, float] | None = None
    s: float | None = None
    eta: float | None = None
    loss_model: Any = None
    random_state: Seed = 0
    keep_certain: bool = False
    assume: str | None = None
    logger: Any = None
    bandwidth: float | str = "auto"

    def __post_init__(self) -> None:
        self._method()
        self._rule()
        check_option("greedy", self.greedy, (False, True))
        check_number("bandwidth", self.bandwidth, 0, brackets="()", options=["auto"])
        check_option("keep_certain", self.keep_certain, (False, True))
        if self.loss_model is not None and not hasattr(self.loss_model, "fit"):
            raise ValueError(
                "A scorer's loss_model must be None or a regressor: a table of losses "
                "would not follow the rows into their folds."
            )
        if self.loss_range is not None and self.confidence is None:
            raise ValueError("loss_range only shapes a bound. Pass confidence too.")

    def __call__(
        self,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        losses: Any = None,
        propensities: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> float:
        """Return the score of a fitted classifier on a log; higher is better."""
        if isinstance(X, BanditLog) and y is None:
            X, y = X.X, X.feedback
        feedback = as_feedback(y, losses, propensities, feedback_class_of(estimator))
        if feedback is None:
            raise ValueError(
                "Scoring needs the log's losses and propensities, and got none. Either "
                "pass y=Feedback(actions, losses, propensities), or call "
                "sklearn.set_config(enable_metadata_routing=True), so that losses= and "
                "propensities= reach the scorer. With true labels, as in a pipeline "
                "that holds a BanditLogger, use a supervised scorer instead."
            )
        method, rule = self._method(), self._rule()
        blocks = weigh(
            {"estimator": estimator},
            X,
            feedback,
            greedy=(self.greedy,),
            needs_model=method.needs_model,
            self_normalised=method.self_normalised,
            loss_model=self.loss_model,
            sample_weight=sample_weight,
            groups=groups,
            keep_certain=self.keep_certain,
            assume=self.assume,
            logger=self.logger,
            bandwidth=self.bandwidth,
            random_state=self.random_state,
        )
        summary = summarise(blocks)
        if len(feedback) == 1 and self.method == "snips" and rule is None:
            # One row's weight cancels, so every policy ties, even at weight 0.
            return -float(feedback.row_losses[0])
        if not summary.has_overlap or summary.is_one_row:
            message = f"{no_overlap_message(summary)} Its score is -inf."
            warnings.warn(message, OverlapWarning, stacklevel=2)
            return -np.inf
        evidence = Evidence.gather(blocks, summary, method, self.loss_range)
        if rule is None:
            return -evidence.estimate[0]
        bounds = rule.bounds(evidence)
        if bounds.upper == np.inf:
            warn(alarms(evidence, bounds.name))
        return -bounds.upper

    def get_metadata_routing(self) -> MetadataRequest:
        """Request the log's columns under metadata routing."""
        request = MetadataRequest(owner=type(self).__name__)
        for name in ("losses", "propensities", "sample_weight", "groups"):
            request.score.add_request(param=name, alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        # Searches ask this of every scorer when routing is off.
        return True

    def _method(self) -> Risk:
        return make_risk(self.method, self.M, self.s, self.eta, self.loss_model)

    def _rule(self) -> IntervalRule | None:
        if self.confidence is None:
            return None
        return IntervalRule("auto", self.confidence, self.loss_range)

    def __repr__(self) -> str:
        changed = "".join(
            f", {field.name}={getattr(self, field.name)!r}"
            for field in fields(self)
            if field.default is not MISSING
            and repr(getattr(self, field.name)) != repr(field.default)
        )
        return f"make_counterfactual_scorer({self.method!r}{changed})"


def make_counterfactual_scorer(
    method: str = "snips",
    *,
    M: float | None = None,
    greedy: bool = False,
    confidence: float | None = None,
    loss_range: tuple[float, float] | None = None,
    s: float | None = None,
    eta: float | None = None,
    loss_model: Any = None,
    random_state: Seed = 0,
    keep_certain: bool = False,
    assume: str | None = None,
    logger: Any = None,
    bandwidth: float | str = "auto",
) -> CounterfactualScorer:
    """Return a scorer that judges any classifier by a log, with no labels.

    The log arrives as ``y=Feedback(...)``, or as `losses` and `propensities` under
    metadata routing, which is also how a search hands it `groups`.

    A policy that the held-out rows cannot judge gets ``-inf`` and
    an `OverlapWarning`: one with a mean weight below 0.001, or one that puts over
    99.9% of its weight on a single row and next to none on the others.

    Parameters
    ----------
    method : str, default="snips"
        Any method of `estimate_risk`. A loss model is cross-fitted on the held-out
        rows.
    M : float, default=None
        Where the scorer clips the weights. It never reads the model's own `M`.
    greedy : bool, default=False
        Judge the output of `predict`, not that of `predict_proba`.
    confidence : float, default=None
        If given, the score is minus the upper end of the default two-sided interval
        at this level, which favours policies that the log can vouch for.
    loss_range : pair of float, default=None
        The lowest and highest possible loss, for that interval.
    s, eta : float, default=None
        As in `estimate_risk`.
    loss_model : regressor, default=None
        As in `estimate_risk`, but not a table.
    random_state : int, RandomState instance or None, default=0
        Seeds the loss model's folds. An integer gives all candidates the same ones.
    keep_certain : bool, default=False
        As in `estimate_risk`.
    assume, logger, bandwidth : default=None, None and "auto"
        As in `estimate_risk`.

    Returns
    -------
    callable
        ``scorer(estimator, X, y)``, to be passed as `scoring`. It gives minus the
        estimated risk, so higher is better.
    """
    return CounterfactualScorer(
        method,
        M,
        greedy,
        confidence,
        loss_range,
        s,
        eta,
        loss_model,
        random_state,
        keep_certain,
        assume,
        logger,
        bandwidth,
    )
