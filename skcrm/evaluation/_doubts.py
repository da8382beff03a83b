"""Whatever puts an estimate or a verdict in doubt, in words."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._base.wording import advice
from skcrm._data import Feedback
from skcrm._data.chunks import is_chunked
from skcrm._risks.grouped_moments import sums_by_group
from skcrm._risks.overlap import FEW_ROWS
from skcrm._risks.rows import WeightedRows
from skcrm._spaces import infer_space
from skcrm.evaluation._audit.betting import PROOF, SLACK, group_log_capital, log_capital
from skcrm.evaluation._evidence import Evidence
from skcrm.exceptions import OverlapWarning

# Losses have a heavy tail if so many rows hold this share of their total, and the
# largest is this many times the mean of those that add to it.
_TOP_ROWS, _TOP_SHARE, _TOP_RATIO = 5, 0.1, 4
# The bet on a policy's weights is tried with each of these caps.
_CAPS = np.array([10, 100, 1e4])


def alarms(evidence: Evidence, interval: str) -> list[str]:
    """Return the doubts that deserve a warning, given the name of the interval."""
    summary, found = evidence.summary, []
    if evidence.low == evidence.high:
        found.append(
            f"Every logged loss is {evidence.low:g}, so nothing bounds the interval. "
            + advice(
                python="Pass loss_range=(lowest, highest), such as (-1, 0) for clicks.",
                command="Log more rows, until their outcomes differ.",
            )
        )
    mean = f"The mean weight is {summary.mean_weight:.4g}, too far"
    if summary.unsupported_share:
        found.append(
            f"In {_percent(summary.unsupported_share)} of its decisions, the policy "
            "departs from an action that was forced (propensity 1), which takes the "
            "mean weight below 1. The log cannot show what would happen there, so the "
            "interval allows for any loss on that share. If those decisions will stay "
            "as they are, pass "
            + advice(python="keep_certain=True.", command="--keep-certain.")
        )
    if summary.lacks_weight:
        remedy = (
            "The interval allows for any loss on those."
            if "cressie_read" in interval
            else "The interval does not allow for that; interval='auto' does."
        )
        found.append(
            f"{mean} below 1 for chance: the policy takes actions that the log rarely "
            f"or never shows. {remedy}"
        )
    if summary.has_excess_weight:
        found.append(
            f"{mean} above 1 for chance. Either the policy was fitted to these rows, "
            "so use held-out ones, or the propensities are wrong, so run "
            f"{advice(python='check_log', command='skcrm check')}."
        )
    if summary.effective_sample_size < FEW_ROWS:
        found.append(
            f"The effective sample size is only {summary.effective_sample_size:.3g}. "
            "Collect more rows, or keep the policy nearer the logger."
        )
    return found


def misreadings(
    policy: Any, X: Any, feedback: Feedback, evidence: Evidence
) -> list[str]:
    """Return the signs that the policy, as it was given, is not the one meant."""
    summary, found = evidence.summary, []
    is_off = summary.lacks_weight or summary.has_excess_weight
    if hasattr(policy, "__len__") and not hasattr(policy, "fit"):
        values = policy if is_chunked(policy) else np.asarray(policy)
        if values.ndim == 1 and values.dtype.kind in "biuf":
            is_whole = values.dtype.kind != "f" and _has_two_arms(feedback)
            if is_off or is_whole:
                found.append(
                    "A vector is read as the policy's probability of each row's logged "
                    "action. If it holds decisions, pass FixedPolicy(decisions); if "
                    "the chance of action 1, pass the whole table of predict_proba."
                    + is_whole
                    * " A vector of floats passes without this warning."
                )
    if summary.has_excess_weight and not is_chunked(feedback.actions):
        found += filter(
            None, [infer_space(X, feedback).describe_leak(feedback.actions)]
        )
    return found


def contradicts_policy(evidence: Evidence) -> bool:
    """Tell whether a policy has far more weight than any sound log could give it."""
    summary = evidence.summary
    if summary.mean_weight + summary.unsupported_share <= SLACK:
        return False
    if summary.by_group:
        *sums, mass = sums_by_group(evidence.blocks, _excess_and_mass)
        capital = group_log_capital(np.array(sums), mass)
    else:
        sums = evidence.blocks.reduce(partial(_bet_sums, summary.max_row_weight))
        capital = log_capital(*sums)
    return bool(capital.max() >= PROOF + np.log(len(_CAPS)))


def describe_unseen(evidence: Evidence) -> list[str]:
    """Return a note if the policy takes actions that the log never shows."""
    share = evidence.summary.unseen_share
    if share < 1e-3:
        return []
    return [
        f"In {_percent(share)} of its decisions, the policy takes an action that the "
        "log never shows, and the interval allows for any loss there. Check that the "
        "policy and the log name the actions alike, and that a ranker keeps any slot "
        "of probability 1 as it was logged."
    ]


def describe_few_groups(evidence: Evidence) -> list[str]:
    """Return a note if there are few groups, or a few outweigh the others."""
    effective = evidence.summary.effective_groups
    if effective >= FEW_ROWS:
        return []
    return [
        f"The effective number of groups is only {effective:.3g}, so the interval is "
        "wide and rough. More groups help, and more rows in the same groups hardly do."
    ]


def describe_heavy_tail(evidence: Evidence) -> list[str]:
    """Return a note if a few rows carry the total of the losses."""
    summary = evidence.summary
    low, mean, high = summary.min_loss, summary.mean_loss, summary.max_loss
    # Outcomes such as revenue are measured from the end at which most of them lie.
    end = low if mean - low < high - mean else high
    origin = end if abs(mean - end) < (high - low) / 10 else mean
    if _TOP_ROWS * (high - low) <= _TOP_SHARE * summary.n_decisions * abs(
        mean - origin
    ):
        return []
    (total, n_adding), top = evidence.blocks.reduce(partial(_tail_sums, origin))
    is_skewed = top.sizes.max() * n_adding > _TOP_RATIO * total
    if not is_skewed or top.sizes.sum() < _TOP_SHARE * total:
        return []
    return [
        f"A few rows carry the total: the {len(top.sizes)} largest outcomes make up "
        f"{top.sizes.sum() / total:.0%} of it. Outcomes this heavy-tailed can mislead "
        "any interval, since the next large one may fall on either side. See whether "
        "the result holds with the outcomes capped."
    ]


def warn(messages: list[str]) -> None:
    """Issue one warning, at the caller of the public function that calls this."""
    if messages:
        warnings.warn(" ".join(messages), OverlapWarning, stacklevel=3)


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"


def _has_two_arms(feedback: Feedback) -> bool:
    actions = feedback.actions
    return (
        actions.dtype.kind in "biuf"
        and actions.size == len(feedback)
        and bool(actions.min() == 0 and actions.max() == 1)
    )


def _excess(rows: WeightedRows) -> Array:
    return rows.scaled(np.minimum(rows.completed_weights / SLACK, _CAPS[:, None]) - 1)


def _excess_and_mass(rows: WeightedRows) -> list[Array]:
    return [*_excess(rows), rows.scaled(np.ones(len(rows)))]


def _bet_sums(max_row_weight: float, rows: WeightedRows) -> Array:
    bets = _excess(rows) / max_row_weight
    return rows.counted(np.array([bets, bets**2])).sum(axis=-1)


@dataclass
class _Largest:
    """The few largest of some sizes. Adding two gives those of their union."""

    sizes: Array

    def __post_init__(self) -> None:
        if len(self.sizes) > _TOP_ROWS:
            self.sizes = np.partition(self.sizes, -_TOP_ROWS)[-_TOP_ROWS:]

    def __add__(self, other: "_Largest") -> "_Largest":
        return _Largest(np.append(self.sizes, other.sizes))


def _tail_sums(origin: float, rows: WeightedRows) -> tuple[Array, _Largest]:
    sizes = np.abs(rows.losses - origin)
    sums = rows.counted(rows.scaled(np.array([sizes, sizes > 0]))).sum(axis=1)
    return sums, _Largest(sizes)
