"""How a fitted policy's importance weights lie over the log."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from skcrm._base.typing import Array
from skcrm._optim.block import Block
from skcrm._optim.losses import Extremes
from skcrm._optim.problem import Problem
from skcrm._optim.terms.counterfactual import Counterfactual, WeightedSums
from skcrm._risks.effective_size import effective_size
from skcrm._spaces import Ragged

_FEWEST_EFFECTIVE_ROWS = 3
_MOST_MEAN_WEIGHT = 3
#: Fewer rows than this may look odd by chance.
ENOUGH_ROWS = 30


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


def describe_log_fault(problem: Problem) -> str | None:
    """Return why no learner can gain from this log, or may misread it, if so."""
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
    if problem.n_rows < 2 and problem.rows.reduce(len) >= ENOUGH_ROWS:
        return (
            f"sample_weight adds up to {problem.n_rows:.3g}, so the whole log counts "
            "as that many rows, and the penalty outweighs it. The weights are counts: "
            "scale them to a mean of 1."
        )
    if problem.space.n_choices > 1 and problem.n_rows >= ENOUGH_ROWS:
        n_set = problem.rows.reduce(_extremes_of_labels_set)
        if n_set.low == n_set.high == 1:
            return (
                "Every logged action has exactly one label set, but a matrix is "
                "learned label by label, so the policy may set none or several. For "
                "one action among several, pass actions.argmax(axis=1)."
            )
    return None


def describe_poor_overlap(
    problem: Problem, overlap: Overlap, remedy: str
) -> str | None:
    """Return what is wrong with a fit and what to do about it, if anything is."""
    if fault := describe_log_fault(problem):
        return fault
    mean_weight, effective_rows = overlap
    if _too_few(problem, effective_rows, _FEWEST_EFFECTIVE_ROWS):
        return (
            f"The fit collapsed: its weights rest on {effective_rows:.1f} effective "
            f"rows, so the log says little about it. {remedy}"
        )
    return describe_mean_weight(mean_weight, remedy)


def describe_mean_weight(mean_weight: float, remedy: str) -> str | None:
    """Return what a mean weight that is far from 1 points to."""
    if 1 / _MOST_MEAN_WEIGHT <= mean_weight <= _MOST_MEAN_WEIGHT:
        return None
    return (
        f"The mean importance weight is {mean_weight:.3g} where it should be near 1: a "
        "sign of propensity overfitting, or of wrong propensities, which check_log "
        f"tests. {remedy}"
    )


def _is_collapsed(problem: Problem, overlap: Overlap, fewest: float) -> bool:
    lacks_weight = overlap.mean_weight < 1 / _MOST_MEAN_WEIGHT
    return lacks_weight or _too_few(problem, overlap.effective_sample_size, fewest)


def _too_few(problem: Problem, effective_rows: float, fewest: float) -> bool:
    return effective_rows < min(fewest, problem.n_rows / 4)


def _code_extremes(block: Block) -> Extremes:
    return Extremes(block.codes.min(axis=0), block.codes.max(axis=0))


def _extremes_of_labels_set(block: Block) -> Extremes:
    counts = block.space.indicators(block.codes).sum(axis=1)
    return Extremes(counts.min(), counts.max())
