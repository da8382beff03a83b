"""The outcome against the spending."""

from typing import Any, Self

import numpy as np

from skcrm._base.parameters import check_number
from skcrm._base.wrappers import unwrap
from skcrm._data import Feedback
from skcrm._learners.budget.costs import check_costs
from skcrm._learners.budget.curve import budget_curve
from skcrm._learners.budget.inner_estimator import modelled_losses
from skcrm._learners.class_log import ClassLog
from skcrm._spaces import Multiclass
from skcrm.evaluation._decision.outcome import Outcome
from skcrm.evaluation._weighing import check_feedback
from skcrm.plotting._axes import axes_or_new


class BudgetDisplay:
    """The outcome at each level of spending, beside that of random targeting.

    Random targeting hands out the same actions in the same shares, to rows drawn at
    random. The curve ends where more money would buy no modelled gain.

    Parameters
    ----------
    spending : ndarray of shape (n_points,)
        The mean cost per row.
    risks, lower, upper : ndarray of shape (n_points,)
        The estimated risk of the model's best use of that money, and its interval.
    random_risks : ndarray of shape (n_points,)
        The estimated risk of random targeting.
    budget : float, default=None
        The spending to mark.
    outcome : str, default=None
        What to call the outcome, such as ``"visits"``.
    higher_is_better : bool, default=False
        Whether the losses are the negative of that outcome, as for rewards.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(
        self,
        *,
        spending: Any,
        risks: Any,
        lower: Any,
        upper: Any,
        random_risks: Any,
        budget: float | None = None,
        outcome: str | None = None,
        higher_is_better: bool = False,
    ) -> None:
        self.spending = spending
        self.risks = risks
        self.lower = lower
        self.upper = upper
        self.random_risks = random_risks
        self.budget = budget
        self.outcome = outcome
        self.higher_is_better = higher_is_better

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        feedback: Feedback,
        *,
        costs: Any = None,
        n_points: int = 21,
        outcome: str | None = None,
        higher_is_better: bool = False,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Judge a model's use of every budget on a log, and draw the curve.

        Parameters
        ----------
        estimator : fitted estimator
            A :class:`skcrm.BudgetClassifier`, or another learner with `predict_loss`.
            It may be inside a pipeline or a search.
        X, feedback
            As in :func:`skcrm.evaluation.compare`. Use rows that it was not fitted to.
        costs : mapping, default=None
            What one decision costs, by action. By default the estimator's own.
        n_points : int, default=21
            The number of budgets.
        outcome, higher_is_better
            As for the class.
        ax : matplotlib Axes, default=None
            Where to draw. By default a new figure.
        **options
            Those of :func:`skcrm.evaluation.compare`, such as `method` and `groups`.

        Returns
        -------
        BudgetDisplay
        """
        check_number("n_points", n_points, 2, integer=True)
        check_feedback(feedback)
        _, learner = unwrap(estimator)
        costs = getattr(learner, "costs", None) if costs is None else costs
        if costs is None or not hasattr(learner, "predict_loss"):
            raise ValueError(
                "A budget curve needs modelled losses and costs. Pass a "
                "BudgetClassifier that has costs, or a learner with predict_loss and "
                "costs={action: number}."
            )
        classes = np.asarray(learner.classes_)
        space = Multiclass(classes).including(feedback.actions)
        log = ClassLog(X, feedback, space, options.get("sample_weight"), None)
        losses = modelled_losses(estimator, X, classes)
        prices = check_costs(costs, None, classes)
        return cls(
            **budget_curve(log, losses, prices, n_points, options)._asdict(),
            budget=getattr(learner, "budget", None),
            outcome=outcome,
            higher_is_better=higher_is_better,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the stored numbers.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default a new figure.

        Returns
        -------
        BudgetDisplay
        """
        ax = axes_or_new(ax, (6.4, 3.6))
        outcome = Outcome.of(self.outcome, self.higher_is_better)
        sign = -1 if outcome.higher_is_better else 1
        risks, lower, upper, random = sign * np.array(
            [self.risks, self.lower, self.upper, self.random_risks]
        )
        ax.plot(self.spending, risks, ".-", color="C0", label="targeted")
        ax.fill_between(self.spending, lower, upper, color="C0", alpha=0.2, linewidth=0)
        ax.plot(self.spending, random, "--", color="dimgray", label="at random")
        if self.budget is not None and self.budget <= np.max(self.spending):
            ax.axvline(self.budget, color="C3", linewidth=1, label="the budget")
        ax.set_xlabel("Mean cost per decision")
        ax.set_ylabel(outcome.label, parse_math=False)
        ax.legend()
        self.ax_, self.figure_ = ax, ax.figure
        return self
