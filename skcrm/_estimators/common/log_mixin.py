"""What all learners from logs share: their score, and their routing of metadata."""

import warnings
from typing import Any, ClassVar

from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from skcrm._data import Feedback
from skcrm._estimators.common.docstrings import with_shared_docs
from skcrm._estimators.common.inputs import unpack_log
from skcrm._spaces import space_named
from skcrm.evaluation import make_counterfactual_scorer
from skcrm.exceptions import NoFeedbackWarning, OverlapWarning

#: Requested without any configuration. `actions` is `y` by another name.
LOG_METADATA = {
    "losses": True,
    "propensities": True,
    "sample_weight": True,
    "actions": UNUSED,
}


class LogMixin:
    """A policy that is learned from a log, and scored on one."""

    __metadata_request__fit: ClassVar = LOG_METADATA
    __metadata_request__score: ClassVar = LOG_METADATA | {"groups": True}

    action_space_: str
    _saw_feedback: bool

    @with_shared_docs()
    def score(
        self,
        X: Any,
        y: Any = None,
        losses: Any = None,
        propensities: Any = None,
        *,
        actions: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> float:
        """Return minus the policy's self-normalised risk on a log.

        A model that was fitted to true labels gives its accuracy on true labels.

        Parameters
        ----------
        {log}
        groups : array-like of shape (n_rows,), default=None
            Rows that may depend on each other. They change no point estimate.

        Returns
        -------
        float
            Higher is better; ``-inf`` if the log cannot judge the policy.
        """
        check_is_fitted(self)
        kind: Any = space_named(self.action_space_)
        X, y = unpack_log(X, y, losses, propensities, actions, kind.feedback_class)
        if isinstance(y, Feedback):
            options = kind.scoring_options(y)
            scorer = make_counterfactual_scorer(**options)
            return scorer(self, X, y, sample_weight=sample_weight, groups=groups)
        if not self._saw_feedback:
            return super().score(X, y, sample_weight=sample_weight)  # type: ignore[misc]
        raise ValueError(
            "score got no losses and propensities, and accuracy would reward copying "
            f"the logger. Pass y={kind.feedback_class.__name__}(actions, losses, "
            "propensities), or turn on metadata routing with "
            "sklearn.set_config(enable_metadata_routing=True). "
            "If y holds true labels, as for a pipeline with a BanditLogger, use a "
            'supervised scorer such as scoring="accuracy".'
        )

    def _note_feedback(self, y: Any, kind: type[Feedback] = Feedback) -> None:
        self._saw_feedback = isinstance(y, Feedback)
        if not self._saw_feedback:
            warnings.warn(
                f"{type(self).__name__} got no losses and no propensities, so it takes "
                "y for true labels and fits them by likelihood. To learn from a log, "
                f"pass y={kind.__name__}(actions, losses, propensities).",
                NoFeedbackWarning,
                stacklevel=3,
            )

    @staticmethod
    def _warn(trouble: str | None) -> None:
        if trouble:
            warnings.warn(trouble, OverlapWarning, stacklevel=3)
