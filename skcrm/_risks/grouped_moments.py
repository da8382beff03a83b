"""Moments that allow for dependence among the rows of a group."""

from collections.abc import Callable
from functools import partial

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.blocks import Blocks
from skcrm._risks.overlap import effective_size
from skcrm._risks.ratio import Terms, moments_of, ratio_estimate
from skcrm._risks.rows import WeightedRows

# A group's part in the variance grows as its size if its rows are independent, and as
# the square if they are all alike. With groups of Zipf sizes, 95% intervals cover 92 to
# 94% under the power 1, and are a quarter too wide under 1.5.
_SIZE_POWER = 1.2

TermsOf = Callable[[WeightedRows], Terms]


def sums_by_group(blocks: Blocks, terms_of: TermsOf) -> Array:
    """Return each term's sum over each group, in shape (n_terms, n_groups)."""
    return blocks.reduce(partial(_block_sums, terms_of))


def jackknife_moments(sums: Array, signs: Array | float = 1.0) -> Array:
    """Return the moments of the groups' sums, scaled to give the jackknife's error.

    Leaving out one group at a time shows how much the large ones matter, which the
    usual clustered error understates (MacKinnon, Nielsen and Webb, 2023). For a mean
    over equal groups, the two agree.
    """
    moments, (a, b) = moments_of(sums), (sums[::2], sums[1::2])
    total_a, total_b = a.sum(axis=1, keepdims=True), b.sum(axis=1, keepdims=True)
    rest = total_b - b
    shifts = (b * (total_a / total_b) - a) / np.where(
        rest > 1e-12 * total_b, rest, np.inf
    )
    shifts = np.broadcast_to(signs, len(a)) @ shifts
    n_groups = np.count_nonzero(b.any(axis=0))
    variance, plain = (
        shifts @ shifts * (1 - 1 / n_groups),
        ratio_estimate(moments, signs)[1],
    )
    if plain > 0:
        moments[len(sums) :] *= variance / plain**2
    return moments


def effective_groups_of(sizes: Array) -> float:
    """Return the effective number of groups, for the degrees of freedom of t."""
    shares = (np.abs(sizes) / (np.abs(sizes).max() or 1)) ** _SIZE_POWER
    return effective_size(shares.sum(), float(shares @ shares))


def pooled_moments(
    blocks: Blocks, terms_of: TermsOf, by_group: bool, signs: Array | float = 1.0
) -> Array:
    """Return the moments of a signed sum of ratios, over rows or over groups."""
    if by_group:
        return jackknife_moments(sums_by_group(blocks, terms_of), signs)
    return blocks.reduce(lambda rows: moments_of(terms_of(rows), rows.repeats))


def _block_sums(terms_of: TermsOf, rows: WeightedRows) -> Array:
    groups, size = rows.groups, rows.n_groups
    return np.array(
        [np.bincount(groups, rows.counted(t), size) for t in terms_of(rows)]
    )
