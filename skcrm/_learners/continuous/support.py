"""Whether the log has explored the actions that a policy is allowed, and takes."""

from dataclasses import replace
from typing import Any

import numpy as np

from skcrm._base.parameters import check_number
from skcrm._learners.continuous.search import Search
from skcrm._learners.linear.overlap import describe_log_fault, describe_mean_weight
from skcrm._optim.problem import Problem
from skcrm._risks.overlap import COLLAPSED_ROWS
from skcrm._spaces import Continuous

_MOST_HELD_BACK = 0.2
_REMEDY = "Judge the policy on other rows, with compare, before you serve it."


def bounded_space(logged: Continuous, bounds: Any) -> Continuous:
    """Return the logged space with a user's `bounds`, if there are any."""
    if bounds is None:
        return logged
    if np.shape(bounds) != (2,):
        raise ValueError(f"bounds must be None or a pair (low, high); got {bounds!r}.")
    low, high = bounds
    check_number("bounds[0]", low, brackets="()")
    check_number("bounds[1]", high, low, brackets="()")
    if low >= logged.high or high <= logged.low:
        raise ValueError(
            f"bounds=({low:g}, {high:g}) holds none of the logged actions, which run "
            f"from {logged.low:g} to {logged.high:g}. Check their units, or log "
            "actions within the bounds."
        )
    return replace(logged, low=float(low), high=float(high))


def describe_trouble(problem: Problem, found: Search) -> str | None:
    """Return why the winning policy should not be trusted as it is, if so."""
    best = found.standings[found.criteria.argmin()]
    if fault := describe_log_fault(problem):
        return fault
    if found.held_back > _MOST_HELD_BACK:
        return (
            f"For {found.held_back:.0%} of the rows, the modelled loss is lowest at "
            "the end of the actions that were logged, and predict stops there. A "
            "better action may lie beyond: explore it with epsilon, or narrow the "
            "bounds."
        )
    if best.effective_sample_size < min(COLLAPSED_ROWS, problem.n_rows / 4):
        return (
            f"Only {best.effective_sample_size:.1f} effective rows took actions near "
            f"the policy's, so the log says little about it. {_REMEDY}"
        )
    return describe_mean_weight(best.mean_weight, _REMEDY)
