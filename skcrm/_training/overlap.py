"""How a fitted policy's importance weights lie over the log."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from skcrm._base.typing import Array
from skcrm._policies import Ragged
from skcrm._risks.effective_size import effective_size
from skcrm._training.block import Block
from skcrm._training.problem import Problem
from skcrm._training.summary import Extremes
from skcrm._training.terms.counterfactual import Counterfactual, WeightedSums

_FEWEST_EFFECTIVE_ROWS = 3
_MOST_MEAN_WEIGHT = 3


class Overlap(NamedTuple):
    """The mean and the effective number of the unclipped weights."""

    mean_weight: float
    effective_sample_size: float


def measure_overlap(problem: Problem, coef: Array) -> Overlap:
    """Return the overlap of the policy `coef` with the problem's rows."""
    term = Counterfactual(True, np.inf, 0.0, problem.n_rows, problem.mass)
    sums = problem.rows.reduce(partial(_sums, term, coef.astype(problem.dtype)))
    total, squares = sums.values[[1, 4]]
    with np.errstate(over="ignore"):
        mean_weight = np.exp(sums.log_scale + np.log(total / problem.mass))
    return Overlap(float(mean_weight), effective_size(total, squares))


def _sums(term: Counterfactual, coef: Array, block: Block) -> WeightedSums:
    # Only the weights matter here, and the squares of raw losses could overflow.
    return term.forward(replace(block, losses=0.0), block.scores(coef))[0]


def has_left_the_log(problem: Problem, overlap: Overlap, start: Array) -> bool:
    """Tell whether a fit rests on a few rows, though its start did not."""
    # The more labels, the more a few rows can be made to say.
    fewest = max(_FEWEST_EFFECTIVE_ROWS, problem.space.n_choices / 4)
    return _is_collapsed(problem, overlap, fewest) and not _is_collapsed(
        problem, measure_overlap(problem, start), _FEWEST_EFFECTIVE_ROWS
    )


def describe_barren_log(problem: Problem) -> str | None:
    """Return why no learner can gain from this log, if that is so."""
    if problem.losses.low == problem.losses.high:
        return (
            "Every logged loss is equal, so no action is known to be better than "
            "another. Check the loss column, or log more rows."
        )
    codes = problem.rows.reduce(_code_extremes)
    if np.array_equal(codes.low, codes.high) and not isinstance(problem.space, Ragged):
        return (
            "Only one action was ever logged, so there is nothing to compare it with. "
            "Log with exploration."
        )
    return None


def describe_poor_overlap(
    problem: Problem, mean_weight: float, effective_sample_size: float
) -> str | None:
    """Return what is wrong with a fit and what to do about it, if anything is."""
    if barren := describe_barren_log(problem):
        return barren
    if _too_few(problem, effective_sample_size, _FEWEST_EFFECTIVE_ROWS):
        return (
            f"The fit collapsed: its weights rest on {effective_sample_size:.1f} "
            "effective rows, so the log says little about it. Lower lam or M, raise "
            "alpha, or use CRMClassifierCV."
        )
    if not 1 / _MOST_MEAN_WEIGHT <= mean_weight <= _MOST_MEAN_WEIGHT:
        return (
            f"The mean importance weight is {mean_weight:.3g} where it should be near "
            "1: a sign of propensity overfitting, or of wrong propensities. Raise "
            "alpha, prefer NormPOEMClassifier to POEMClassifier, or use "
            "CRMClassifierCV; check_log tests the propensities."
        )
    return None


def _is_collapsed(problem: Problem, overlap: Overlap, fewest: float) -> bool:
    lacks_weight = overlap.mean_weight < 1 / _MOST_MEAN_WEIGHT
    return lacks_weight or _too_few(problem, overlap.effective_sample_size, fewest)


def _too_few(problem: Problem, effective_rows: float, fewest: float) -> bool:
    return effective_rows < min(fewest, problem.n_rows / 4)


def _code_extremes(block: Block) -> Extremes:
    return Extremes(block.codes.min(axis=0), block.codes.max(axis=0))
