"""The size of tree that held-out rows support."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.folds import splits_of
from skcrm._learners.tree.bins import has_many_categories
from skcrm._learners.tree.split_search import Search, Tree
from skcrm._risks.ratio import moments_of, ratio_estimate

#: By how many standard errors a tree must beat a single leaf on held-out rows. Each
#: fold's tree is fitted to the other folds' noise, so without an effect, the true
#: error is √2 times the nominal one.
HELD_OUT_MARGIN = 2.5
# The sizes that are tried: all that a depth of 2 allows, then about 40% apart.
_SIZES = sorted({round(2 ** (k / 2)) for k in range(21)})


class _Candidate(NamedTuple):
    size: int
    tree: Tree
    #: Each row's score under a tree of this size that was grown without its fold.
    held_out: Array


def pruned_tree(
    search: Search, depth: int, folds: Array, groups: Array | None, margin: float
) -> Tree:
    """Return the tree of the size that does best on held-out rows.

    That is a single leaf, unless some size beats it by `margin` standard errors.
    """
    units = np.arange(len(folds)) if groups is None else groups
    masses = np.bincount(units, search.masses)

    def beats(one: _Candidate, other: _Candidate, n_errors: float) -> bool:
        terms = np.bincount(units, other.held_out - one.held_out), masses
        gain, error = ratio_estimate(moments_of(terms))
        return gain > n_errors * error + search.rounding / masses.sum()

    kept, *larger = sorted(_candidates(search, depth, folds), key=lambda c: c.size)
    if any(beats(candidate, kept, margin) for candidate in larger):
        for candidate in larger:
            kept = candidate if beats(candidate, kept, 0) else kept
    return kept.tree


def _candidates(search: Search, depth: int, folds: Array) -> Iterator[_Candidate]:
    sizes = [size for size in _SIZES if size <= 2**depth]
    rows = np.arange(len(folds))
    for columns in _column_sets(search):
        held_out = np.empty((len(sizes), len(rows)))
        for train, test in splits_of(folds):
            least = search.min_support * len(train) / len(rows)
            trees = replace(search, min_support=least).best_trees(train, columns, depth)
            for scores, size in zip(held_out, sizes, strict=True):
                for leaf, own in search.leaves(_at_most(trees, size), test):
                    scores[own] = search.scores[own, leaf.action]
        trees = search.best_trees(rows, columns, depth)
        for scores, size in zip(held_out, sizes, strict=True):
            yield _Candidate(size, _at_most(trees, size), scores)


def _at_most(trees: dict[int, Tree], n_leaves: int) -> Tree:
    return trees[max(size for size in trees if size <= n_leaves)]


def _column_sets(search: Search) -> Iterator[list[int]]:
    """Yield all columns, after those without many categories.

    Some set of many meaningless categories fits the training rows well, and would
    crowd out a real split.
    """
    plain = [j for j, bins in enumerate(search.bins) if not has_many_categories(bins)]
    if 0 < len(plain) < len(search.bins):
        yield plain
    yield list(range(len(search.bins)))
