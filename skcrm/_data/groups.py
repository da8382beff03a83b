"""From the labels of groups, such as user ids, to consecutive numbers."""

import operator
from functools import partial
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data import chunks


def number_groups(groups: Any) -> tuple[Any, int]:
    """Return each row's group as a number from 0, and how many groups there are.

    A Dask array stays on the workers, and only its distinct labels travel.
    """
    if groups.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"groups must hold one label per row; got shape {groups.shape}. Combine "
            "several columns into one."
        )
    groups = groups.ravel()
    if chunks.is_chunked(groups):
        found = chunks.delay_chunks(lambda _, part: _distinct(part), [groups])
        numbers = _number(chunks.reduce_chunks(found, operator.or_))
        codes = groups.map_blocks(partial(_look_up, numbers), meta=np.empty(0, np.intp))
        return codes, len(numbers)
    if groups.dtype.kind in "OUS":
        numbers = _number(_distinct(groups))
        return _look_up(numbers, groups), len(numbers)
    if groups.dtype.kind == "i" and int(groups.max()) - int(groups.min()) < len(groups):
        # Counting is several times quicker than the sort below.
        offsets = groups.astype(np.intp, copy=False) - groups.min()
        ranks = np.cumsum(np.bincount(offsets) > 0) - 1
        return ranks[offsets], int(ranks[-1]) + 1
    labels, codes = np.unique(groups, return_inverse=True)
    _refuse_gaps(labels[-1:].tolist())
    return codes, len(labels)


def _distinct(groups: Array) -> dict[Any, None]:
    return dict.fromkeys(groups.tolist())


def _number(labels: dict[Any, None]) -> dict[Any, int]:
    _refuse_gaps(labels)
    return {label: number for number, label in enumerate(labels)}


def _look_up(numbers: dict[Any, int], groups: Array) -> Array:
    return np.fromiter(map(numbers.__getitem__, groups.tolist()), np.intp, len(groups))


def _refuse_gaps(labels: Any) -> None:
    # By their names, since pandas' NA has no truth value.
    others = (label for label in labels if not isinstance(label, str | int))
    if any(str(label) in ("None", "nan", "NaT", "<NA>") for label in others):
        raise ValueError(
            "groups has missing values. Give each such row the label of its group, or "
            "one of its own."
        )
