"""A report on whether a log is fit to learn from."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._base.wording import advice
from skcrm._data import Feedback
from skcrm._data.checks import check_actions, check_same_length
from skcrm._data.chunks import is_chunked, refuse_frames
from skcrm._data.groups import number_groups
from skcrm._data.indexing import count_rows
from skcrm._risks.overlap import ENOUGH_ROWS, effective_size
from skcrm._spaces import infer_space
from skcrm._spaces.discrete import Tally
from skcrm.evaluation._audit.agreement import Agreement, measure_agreement
from skcrm.evaluation._audit.contradiction import find_contradiction
from skcrm.evaluation._audit.densities import tally
from skcrm.evaluation._results.base import Report
from skcrm.evaluation._weighing import check_feedback

_RARE_COUNT = 10
_FEW_SIGNAL_ROWS = 100
# A row counts as certain above this propensity, and a logger above this share of them.
_CERTAIN, _MOSTLY = 0.99, 0.9
_SIGNIFICANCE = 0.01


@dataclass(frozen=True, repr=False)
class LogReport(Report):
    """What `check_log` found.

    Attributes
    ----------
    n_rows : int
        The length of the log.
    min_propensity, median_propensity, max_propensity : float
        The propensities' range. For slates these figures are of the slots, if the log
        has a probability for each.
    effective_sample_size : float
        That of a uniform policy, whose weights are proportional to ``1/p``.
    mean_loss, min_loss, max_loss : float
        The logger's own risk, and the losses' range.
    n_signal_rows : int
        The rows whose loss is not the commonest one: the clicks of a click log.
    action_counts : dict
        How often each action was taken, or each label set and left unset.
    never_taken, rarely_taken : tuple
        Those of its keys with no row, and with fewer than 10.
    certain_share : float
        The share of decisions with a propensity above 0.99.
    agreement_p_value : float
        Small if the propensities contradict the actions' frequencies.
    problems : dict of str
        A sentence for each finding, under the key ``"disagreement"``,
        ``"deterministic"``, ``"little_signal"``, ``"few_effective_rows"``,
        ``"never_taken"`` or ``"rarely_taken"``. Empty for a sound log.
    n_groups : int or None
        The number of groups, if `groups` was given.
    """

    __module__ = "skcrm.evaluation"

    n_rows: int
    min_propensity: float
    median_propensity: float
    max_propensity: float
    effective_sample_size: float
    mean_loss: float
    min_loss: float
    max_loss: float
    n_signal_rows: int
    action_counts: dict[Any, int]
    never_taken: tuple[Any, ...]
    rarely_taken: tuple[Any, ...]
    certain_share: float
    agreement_p_value: float
    problems: dict[str, str]
    n_groups: int | None = None

    def _layout(self) -> tuple[str, dict[str, str], Iterable[str]]:
        counts, n = self.action_counts.values(), len(self.problems)
        figures = {
            "propensities": f"{self.min_propensity:.3g} to {self.max_propensity:.3g}, "
            f"median {self.median_propensity:.3g}",
            "certain decisions": f"{self.certain_share:.1%}",
            "effective rows": f"{self.effective_sample_size:,.0f} for a uniform policy",
            "losses": f"{self.min_loss:g} to {self.max_loss:g}, "
            f"mean {self.mean_loss:.4g}",
            "rows with signal": f"{self.n_signal_rows:,}",
            "choices": f"{len(counts)}, taken {min(counts):,} to {max(counts):,} times",
            "propensities fit actions": f"p = {self.agreement_p_value:.2g}",
        }
        found = f"{n or 'no'} problem{'' if n == 1 else 's'} found"
        groups = "" if self.n_groups is None else f" in {self.n_groups:,} groups"
        headline = f"Log of {self.n_rows:,} rows{groups}: {found}"
        return headline, figures, self.problems.values()


def check_log(
    X: Any, feedback: Feedback, *, classes: Any = None, groups: Any = None
) -> LogReport:
    """Report what a log can support, and whether its propensities are believable.

    Parameters
    ----------
    X : array-like, sparse matrix, Candidates or None
        The contexts. With them, the propensities are also tested region by region.
    feedback : Feedback
        The logged actions, losses and propensities, in memory.
    classes : array-like of shape (n_actions,), default=None
        Every action that exists, to learn which were never taken.
    groups : array-like of shape (n_rows,), default=None
        Rows of one group may depend on each other, as when whole schools are treated.

    Returns
    -------
    LogReport
        It prints as a table, in a terminal and in a notebook.
    """
    check_feedback(feedback)
    refuse_frames(X=X, groups=groups)
    if is_chunked(feedback.losses):
        raise ValueError(
            "check_log needs the feedback in memory. Compute its Dask arrays, or a "
            "random sample of their rows, and pass X=None."
        )
    n_rows, losses = len(feedback), feedback.row_losses
    if X is not None:
        check_same_length(X=count_rows(X), feedback=n_rows)
    n_groups = None
    if groups is not None:
        groups, n_groups = number_groups(np.asarray(groups))
        check_same_length(feedback=n_rows, groups=len(groups))
    mass = np.ones(n_rows) if feedback.row_weight is None else feedback.row_weight
    space = infer_space(X, feedback)
    if classes is not None:
        space = space.with_classes(np.unique(check_actions(classes, name="classes")))
    tallies = tally(space, X, feedback, mass, groups)
    rows, p, actions, _, remedy = tallies[0]
    agreement, suspect = _test(tallies, mass, groups)
    weights = mass[rows] * (p.min() / p)
    # A row may hold several choices, as a slate does.
    effective = effective_size(weights.sum(), weights @ weights) * (n_rows / len(p))
    n_signal = n_rows - int(np.unique(losses, return_counts=True)[1].max())
    certain = float(np.average(p > _CERTAIN * space.max_prob, weights=mass[rows]))
    named = space.named_counts(actions.counts)
    never = tuple(k for k, count in named.items() if count == 0)
    rarely = tuple(k for k, count in named.items() if 0 < count < _RARE_COUNT)

    problems = {}
    leak = space.describe_leak(feedback.actions)
    if found := leak or find_contradiction(X, feedback, groups=groups):
        problems["disagreement"] = found
    elif agreement.p_value < _SIGNIFICANCE:
        remedy = remedy or (
            "Were rows filtered after the draw, or the propensities logged for another "
            "action? If actions are not always on offer, pass Candidates"
        )
        problems["disagreement"] = (
            f"The action {suspect!r} was taken {agreement.ratio:.3g} times as often as "
            f"the propensities imply. {remedy}; if whole groups were assigned, pass "
            f"{advice(python='groups', command='--group')}."
        )
    if certain > _MOSTLY:
        problems["deterministic"] = (
            f"The logger is nearly deterministic: {certain:.1%} of its decisions have "
            f"a propensity above {_CERTAIN}. Let it explore, as with epsilon=0.1."
        )
    if n_signal < _FEW_SIGNAL_ROWS:
        problems["little_signal"] = (
            f"Only {n_signal} rows have another loss than the commonest one, so only "
            "large differences between policies can show. Collect more."
        )
    if effective < ENOUGH_ROWS:
        problems["few_effective_rows"] = (
            f"A uniform policy would have {effective:.1f} effective rows. Only "
            "policies near the logger can be judged."
        )
    if never:
        problems["never_taken"] = f"Never taken, so of unknown loss: {_list(never)}."
    if rarely:
        problems["rarely_taken"] = (
            f"Taken fewer than {_RARE_COUNT} times: {_list(rarely)}."
        )
    return LogReport(
        n_rows=n_rows,
        min_propensity=float(p.min()),
        median_propensity=float(np.median(p)),
        max_propensity=float(p.max()),
        effective_sample_size=effective,
        mean_loss=float(np.average(losses, weights=mass)),
        min_loss=float(losses.min()),
        max_loss=float(losses.max()),
        n_signal_rows=n_signal,
        action_counts=actions.counts,
        never_taken=never,
        rarely_taken=rarely,
        certain_share=certain,
        agreement_p_value=agreement.p_value,
        problems=problems,
        n_groups=n_groups,
    )


def _test(tallies: list[Tally], mass: Array, groups: Any) -> tuple[Agreement, Any]:
    """Return the agreement over all tallies, and the action that fits worst."""
    found = []
    for rows, p, (names, codes, offered, is_complete, _), unit, _ in tallies:
        p, own = p * unit, None if groups is None else groups[rows]
        agreement = measure_agreement(codes, p, mass[rows], offered, is_complete, own)
        found.append((agreement, names[agreement.code]))
    worst, name = min(found, key=lambda pair: pair[0].p_value)
    return worst._replace(p_value=min(len(found) * worst.p_value, 1.0)), name


def _list(names: tuple[Any, ...], most: int = 8) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
