"""The risk of one policy."""

from typing import Any

from skcrm._base.parameters import check_option
from skcrm._base.typing import Seed
from skcrm._data import Feedback
from skcrm._data.blocks import Blocks
from skcrm._risks import SNIPS, Risk, make_risk
from skcrm._risks.summary import NoOverlapError, no_overlap_message, summarise
from skcrm.evaluation._doubts import alarms, misreadings, warn
from skcrm.evaluation._evidence import Evidence, caveat_of
from skcrm.evaluation._intervals.rule import IntervalRule
from skcrm.evaluation._results.risk_estimate import RiskEstimate, describe
from skcrm.evaluation._weighing import weigh


def estimate_risk(
    policy: Any,
    X: Any,
    feedback: Feedback,
    *,
    method: str = "snips",
    M: float | None = None,
    greedy: bool = False,
    confidence: float = 0.95,
    interval: str = "auto",
    loss_range: tuple[float, float] | None = None,
    max_weight: float | None = None,
    s: float | None = None,
    eta: float | None = None,
    loss_model: Any = None,
    n_resamples: int = 1000,
    sample_weight: Any = None,
    groups: Any = None,
    random_state: Seed = 0,
    keep_certain: bool = False,
    assume: str | None = None,
    logger: Any = None,
    bandwidth: float | str = "auto",
) -> RiskEstimate:
    """Estimate the expected loss of a policy from a log that it was not fitted to.

    Any argument with one entry per row may be a memory map or a Dask array. Dask's
    rows stay on the workers, and a loss model is then cross-fitted within each chunk.

    Parameters
    ----------
    policy : fitted model, FixedPolicy, callable, array-like or None
        A classifier or pipeline with `predict_proba`. Or decisions: a `FixedPolicy`,
        text, or a function from `X` to actions. Or probabilities: a vector of
        ``h(a|x)`` for the logged actions, or a table like that of `predict_proba`,
        whose columns are the actions 0, 1, … or a data frame's column names. None is
        the logger.
    X : array-like, sparse matrix, Candidates or None
        The contexts. Needed by a model or a function, and to fit a loss model.
    feedback : Feedback
        The logged actions, losses and propensities.
    method : str, default="snips"
        ``"ips"``, ``"snips"``, ``"log_smoothing"``, or one with a loss model:
        ``"dm"``, ``"dr"``, ``"sndr"``, ``"switch_dr"``, ``"shrunk_dr"``.
    M : float, default=None
        Where the weights are clipped; by default nowhere. For ``"switch_dr"``, the
        weight above which the correction is dropped; by default chosen from the data.
    greedy : bool, default=False
        Judge the policy's most likely action, not its distribution.
    confidence : float, default=0.95
        The two-sided level of the interval.
    interval : str, default="auto"
        ``"normal"``, ``"bootstrap"``, ``"bernstein"``, ``"cressie_read"`` or
        ``"beta"``. ``"auto"`` is ``"beta"``, widened to ``"cressie_read"`` if
        `max_weight` is given or the mean weight is three standard errors below 1.
    loss_range : pair of float, default=None
        The lowest and highest possible loss; by default those of the log.
    max_weight : float, default=None
        The largest weight that could occur, even if the log never showed it.
        ``np.inf`` also allows for actions that the logger never takes, and is the
        default of ``"cressie_read"``; ``"bernstein"`` defaults to the largest seen.
    s : float, default=None
        For ``"shrunk_dr"``, whose weights are ``sw/(w² + s)``. By default chosen
        from the data.
    eta : float, default=None
        The strength of ``"log_smoothing"``. By default chosen from the data.
    loss_model : regressor or array-like, default=None
        A regressor to cross-fit on the features and the action's indicators, or for
        outcomes such as clicks a classifier; by default a built-in ridge regression.
        Or losses modelled without these rows:
        an array with the policy's columns, or a data frame with the actions as its
        column names; for multilabel actions, of shape (n_rows, n_labels, 2), what each
        label adds when 0 and when 1; or a number or vector that holds for every action.
    n_resamples : int, default=1000
        For ``"bootstrap"``.
    sample_weight : array-like of shape (n_rows,), default=None
        How often each row counts.
    groups : array-like of shape (n_rows,), default=None
        Rows of one group, such as one user's, may depend on each other. The interval
        allows for that, and they share a fold of the loss model.
    random_state : int, RandomState instance or None, default=0
        Seeds the folds and the bootstrap.
    keep_certain : bool, default=False
        Judge the policy as leaving every decision of propensity 1 as it was logged,
        such as a suppression list. Otherwise the interval allows for any loss where
        the policy departs from those.
    assume : {"cascade", "position", "additive"}, default=None
        For a `RankingFeedback`: what the loss is taken to depend on. None weighs whole
        slates, and needs propensities. ``"cascade"`` weighs each slot by the slots down
        to it, and needs losses and propensities by slot. ``"position"`` weighs it by
        its marginal, and needs losses and marginals by slot. ``"additive"`` is the
        pseudo-inverse estimator, and needs `logger`.
    logger : fitted model or array-like, default=None
        For ``assume="additive"``: the policy that drew the slates, or its table of
        the first slot's probabilities. The log's propensities tell its `epsilon`.
    bandwidth : float or "auto", default="auto"
        For a `ContinuousFeedback`, on which a deterministic policy is judged as
        smoothed by a normal kernel: that kernel's standard deviation, in the action's
        units. "auto" follows from the logger's spread and the number of rows. A policy
        with a density is judged exactly, and needs none.

    Returns
    -------
    RiskEstimate
        The estimate, its interval and the weights' diagnostics.

    Raises
    ------
    ValueError
        If the mean weight is below 0.001, so that the log cannot judge the policy.

    Warns
    -----
    OverlapWarning
        If the mean weight is far from 1, fewer than 10 rows are effective,
        the policy departs from forced decisions, a vector may hold decisions, or all
        losses are equal and there is no `loss_range`.

    Examples
    --------
    >>> from skcrm import Feedback
    >>> from skcrm.evaluation import estimate_risk
    >>> feedback = Feedback([0, 1] * 50, [-1, 0] * 50, [0.5] * 100)
    >>> round(estimate_risk([0.9, 0.1] * 50, None, feedback).risk, 3)
    -0.9
    """
    estimator = make_risk(method, M, s, eta, loss_model)
    check_option("greedy", greedy, (False, True))
    rule = IntervalRule(
        interval, confidence, loss_range, max_weight, n_resamples, random_state
    )
    blocks = weigh(
        {"policy": policy},
        X,
        feedback,
        greedy=(greedy,),
        needs_model=estimator.needs_model,
        self_normalised=estimator.self_normalised,
        loss_model=loss_model,
        sample_weight=sample_weight,
        groups=groups,
        keep_certain=keep_certain,
        assume=assume,
        logger=logger,
        bandwidth=bandwidth,
        random_state=random_state,
    )
    evidence = judge(policy, "policy", blocks, estimator, loss_range)
    bounds = rule.bounds(evidence)
    doubts = alarms(evidence, bounds.name) + misreadings(policy, X, feedback, evidence)
    warn(doubts)
    return describe(evidence, rule, bounds, doubts)


def judge(
    policy: Any, name: str, blocks: Blocks, method: Risk, loss_range: Any
) -> Evidence:
    """Gather the evidence on a policy, or raise if the log has none."""
    summary = summarise(blocks)
    if not summary.has_overlap:
        message, caveat = no_overlap_message(summary, name), caveat_of(blocks)
        raise NoOverlapError(f"{message} {caveat.note}" if caveat else message)
    # The logger's own risk is the mean loss, which needs no model and no threshold.
    method = SNIPS() if policy is None else method
    return Evidence.gather(blocks, summary, method, loss_range)
