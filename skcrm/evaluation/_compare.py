"""A verdict on whether a policy beats the running one."""

from typing import Any

from skcrm._base.typing import Seed
from skcrm._data import Feedback
from skcrm.evaluation._doubts import warn
from skcrm.evaluation._paired_evaluation import PairedEvaluation
from skcrm.evaluation._results.comparison import Comparison


def compare(
    policy: Any,
    X: Any,
    feedback: Feedback,
    *,
    baseline: Any = None,
    method: str = "snips",
    M: float | None = None,
    greedy: bool = False,
    baseline_greedy: bool = False,
    confidence: float = 0.95,
    loss_range: tuple[float, float] | None = None,
    max_weight: float | None = None,
    s: float | None = None,
    eta: float | None = None,
    loss_model: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    random_state: Seed = 0,
    keep_certain: bool = False,
    assume: str | None = None,
    logger: Any = None,
    bandwidth: float | str = "auto",
) -> Comparison:
    """Tell whether a policy beats the logger, or another policy, on a held-out log.

    The interval is paired, so noise that both sides share cancels. It is the envelope
    of the normal intervals that one more row, of extreme weight and loss, would give.
    Where `estimate_risk` widens either side for unseen weights, it widens as much.

    No verdict is given against the evidence: if the log shows far more weight than
    chance allows, overall, on one action or in one region of `X`, the result is
    "inconclusive" and a note names the likely cause.

    Parameters
    ----------
    policy : fitted model, FixedPolicy, callable or array-like
        As in `estimate_risk`.
    X : array-like, sparse matrix, Candidates or None
        The contexts.
    feedback : Feedback
        The logged actions, losses and propensities.
    baseline : the same kinds as policy, default=None
        The policy to beat. By default the logger, whose risk is the mean loss.
    method, M : str and float, default="snips" and None
        The estimator for both sides, as in `estimate_risk`.
    greedy, baseline_greedy : bool, default=False
        Judge that side's most likely action, not its distribution. For the logger's,
        pass its model or table: None will not do.
    confidence : float, default=0.95
        The two-sided level of the interval.
    loss_range, max_weight, s, eta, loss_model : default=None
        As in `estimate_risk`.
    sample_weight, groups : array-like of shape (n_rows,), default=None
        As in `estimate_risk`.
    random_state : int, RandomState instance or None, default=0
        Seeds the folds of a loss model.
    keep_certain : bool, default=False
        As in `estimate_risk`, for both sides.
    assume, logger, bandwidth : default=None, None and "auto"
        As in `estimate_risk`. Because a kernel is biased, a verdict on a smoothed
        policy has to hold at half the bandwidth too, with room for the bias left.

    Returns
    -------
    Comparison
        The difference, its interval and the verdict.

    Examples
    --------
    >>> from skcrm import Feedback
    >>> from skcrm.evaluation import compare
    >>> feedback = Feedback([0, 1] * 50, [-1, 0] * 50, [0.5] * 100)
    >>> compare([0.9, 0.1] * 50, None, feedback).verdict
    'better'
    """
    paired = PairedEvaluation(
        policy,
        X,
        feedback,
        baseline=baseline,
        method=method,
        M=M,
        greedy=greedy,
        baseline_greedy=baseline_greedy,
        confidence=confidence,
        loss_range=loss_range,
        max_weight=max_weight,
        s=s,
        eta=eta,
        loss_model=loss_model,
        sample_weight=sample_weight,
        groups=groups,
        random_state=random_state,
        keep_certain=keep_certain,
        assume=assume,
        logger=logger,
        bandwidth=bandwidth,
    )
    result, doubts = paired.decide()
    warn(doubts)
    return result
