"""Columns cut into a few bins, and the ways to part those bins in two.

A column's last bin holds its gaps. A split is a mask over the bins, true on the left.
"""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np

from skcrm._base.typing import Array
from skcrm._learners.tree.nodes import Node

N_QUANTILES = 32
#: Up to this many distinct values, each has its own bin.
MAX_VALUES = 64
#: Up to this many categories, counting gaps as one, every set of them is tried.
MAX_ENUMERATED = 9
# With more categories, sets are sought for the pairs among this many actions.
_PAIRED_ACTIONS = 6


@dataclass(frozen=True)
class NumberBins:
    """Intervals that end at `thresholds`, a last interval, and the gaps."""

    thresholds: Array

    @classmethod
    def of(cls, column: Array) -> Self:
        """Cut between the distinct values, or at round numbers near the quantiles."""
        numbers = np.sort(column[np.isfinite(column)])
        distinct = np.unique(numbers)
        if len(distinct) <= MAX_VALUES:
            lows, highs = distinct[:-1], distinct[1:]
        else:
            ranks = np.arange(1, N_QUANTILES) + np.array([[-0.25], [0.25]])
            lows, highs = numbers[(ranks * len(numbers) / N_QUANTILES).astype(int)]
        return cls(np.unique(list(map(_roundest, lows.tolist(), highs.tolist()))))

    def __len__(self) -> int:
        return len(self.thresholds) + 2

    def encode(self, column: Array) -> Array:
        """Return the bin of each value."""
        codes = np.searchsorted(self.thresholds, column)
        return np.where(np.isnan(column), len(self) - 1, codes)

    def splits(self, masses: Array, scores: Array) -> Array:
        """Return every threshold, with the gaps on either side or on their own."""
        filled = np.flatnonzero(masses[:-1])
        masks = np.arange(len(self)) <= filled[:-1, None]
        if not (masses[-1] and len(filled)):
            masks[:, -1] = 2 * (masks @ masses) > masses.sum()
            return masks
        is_gap = np.arange(len(self)) == len(self) - 1
        return np.vstack([masks, masks | is_gap, ~is_gap])

    def describe(self, mask: Array) -> Node:
        """Return the test of a split, in the column's own units."""
        is_cut = not mask[:-1].all()
        threshold = self.thresholds[mask[:-1].sum() - 1].item() if is_cut else None
        return {"threshold": threshold}


@dataclass(frozen=True)
class CategoryBins:
    """The commonest categories, all the other ones together, and the gaps."""

    values: list[Any]

    @classmethod
    def of(cls, column: Array) -> Self:
        """Give each of the commonest categories a bin."""
        counts = Counter(value for value in column.tolist() if value is not None)
        commonest = sorted(counts, key=lambda value: (-counts[value], str(value)))
        return cls(sorted(commonest[:MAX_VALUES], key=str))

    def __len__(self) -> int:
        return len(self.values) + 2

    def encode(self, column: Array) -> Array:
        """Return the bin of each value."""
        other = len(self.values)
        known = {value: code for code, value in enumerate(self.values)}
        known[None] = other + 1
        return np.array([known.get(value, other) for value in column.tolist()])

    def splits(self, masses: Array, scores: Array) -> Array:
        """Return sets of categories. Those without rows join the larger side."""
        filled = np.flatnonzero(masses)
        if len(filled) <= MAX_ENUMERATED:
            numbers = np.arange(1, 2 ** (len(filled) - 1))
            sets = (numbers[:, None] >> np.arange(len(filled))) % 2 == 1
        else:
            sets = _promising_sets(scores[filled], masses[filled])
        masks = np.empty((len(sets), len(self)), dtype=bool)
        masks[:] = (2 * (sets @ masses[filled]) > masses.sum())[:, None]
        masks[:, filled] = sets
        # The right side takes the categories that have no bin of their own.
        return masks ^ masks[:, [-2]]

    def describe(self, mask: Array) -> Node:
        """Return the test of a split."""
        return {"values": [self.values[code] for code in np.flatnonzero(mask[:-2])]}


Bins = NumberBins | CategoryBins


def make_bins(column: Array) -> Bins:
    """Return the bins of a column of either kind."""
    return CategoryBins.of(column) if column.dtype == object else NumberBins.of(column)


def has_many_categories(bins: Bins) -> bool:
    """Tell whether a column has too many sets of categories to try them all."""
    return isinstance(bins, CategoryBins) and len(bins.values) > MAX_ENUMERATED


def _roundest(low: float, high: float) -> float:
    """Return a number of few digits that is at least `low`, and below `high`."""
    if low == high:
        return low
    first = -math.ceil(math.log10(max(abs(low), abs(high)))) - 1
    for digits in range(max(first, -307), first + 18):
        for number in (round(low / 2 + high / 2, digits), round(low, digits)):
            if low <= number < high:
                return number + 0.0
    return low


def _promising_sets(scores: Array, masses: Array) -> Array:
    """Return each category alone, and cuts of their order by two actions' difference.

    The cut where the difference changes sign is the best split into those two actions.
    """
    sets = [np.eye(len(masses), dtype=bool)]
    leading = np.argsort(scores.min(axis=0) + scores.sum(axis=0))[:_PAIRED_ACTIONS]
    for one, other in combinations(leading, 2):
        differences = (scores[:, one] - scores[:, other]) / masses
        cuts = [0.0, *np.quantile(differences, [0.2, 0.4, 0.6, 0.8])]
        sets.append(differences < np.array(cuts)[:, None])
    return np.unique(np.vstack(sets), axis=0)
