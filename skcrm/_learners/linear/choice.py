"""Choosing among cross-validated linear policies, and then their sharpness."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skcrm._base.typing import Array
from skcrm._learners.linear.overlap import count_logged, is_overserved
from skcrm._learners.linear.poem import NormPoem
from skcrm._learners.linear.search import Fold
from skcrm._optim.problem import Problem
from skcrm.evaluation._selection import Standing, judge_policies, screen_policies

#: The paths that win unless another shows that it is better.
LOGGER, SINGLE_ACTION = SAFE_PATHS = ("logger", "single action")
#: Policies are compared at this sharpness. It is close to the most likely action, but
#: less noisy to judge.
USUAL_SHARPNESS = 4.0
# How many standard errors a policy must gain on the first, the loss model's favourite.
_CAUTION = 0.5


class Choice(NamedTuple):
    """The algorithms that competed for the choice, and how they did."""

    positions: Array
    standings: list[Standing]
    criterion: Array
    is_eligible: Array
    #: Whether anything beat the safe choice.
    is_settled: bool


def choose(
    problem: Problem, paths: Array, algorithms: list[NormPoem], folds: list[Fold]
) -> Choice:
    """Judge all at the usual sharpness, and the best of them at every other too."""
    policies = list(zip(*(fold.rows for fold in folds), strict=True))
    standings = judge_policies(policies)
    criterion = np.array([s.risk + _CAUTION * s.std_error for s in standings])
    # Held-out rows cannot judge an action that was barely logged.
    served = np.sum([fold.served for fold in folds], axis=0)
    is_known = ~is_overserved(count_logged(problem), served).any(axis=1)
    is_known |= paths == LOGGER
    is_safe = np.isin(paths, SAFE_PATHS)
    safe = np.flatnonzero(is_safe & is_known)
    is_eligible = is_known & screen_policies(policies, safe)
    usual = [replace(each, sharpness=USUAL_SHARPNESS) for each in algorithms]
    competes = is_safe | [each.sharpness == USUAL_SHARPNESS for each in algorithms]
    best = np.where(competes & is_eligible, criterion, np.inf).argmin()
    rows = np.flatnonzero(competes | [each == usual[best] for each in usual])
    is_settled = (is_eligible & ~is_safe)[rows].any()
    standings = [standings[row] for row in rows]
    return Choice(rows, standings, criterion[rows], is_eligible[rows], is_settled)
