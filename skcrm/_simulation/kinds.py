"""What differs between logging one class per row and logging a set of labels."""

from typing import Any

import numpy as np
from scipy.special import expit, logit, softmax
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from skcrm._base.typing import Array

# Keeps both p and 1 − p above 0 in float64.
TINY = float(np.finfo(np.float64).eps)


def zero_one(y: Array, actions: Array) -> Array:
    """Return 1 where anything in the row is wrong."""
    return hamming(y, actions) > 0


def hamming(y: Array, actions: Array) -> Array:
    """Return the number of wrong labels per row. A class counts as one label."""
    return (y != actions).reshape(len(y), -1).sum(axis=1)


def one_minus_f1(y: Array, actions: Array) -> Array:
    """Return 1 − F1 per row, which is 0 where both sets of labels are empty."""
    sizes = (y != 0).sum(axis=1) + (actions != 0).sum(axis=1)
    return hamming(y, actions) / np.maximum(sizes, 1)


LOSSES = {"hamming": hamming, "zero_one": zero_one, "f1": one_minus_f1}


class Classes:
    """One choice per row, among the `values`."""

    def __init__(self, classes: Array) -> None:
        self.values, self.row_shape = classes, ()
        self.losses = dict.fromkeys(LOSSES, zero_one)

    def fit(self, estimator: Any, fit_one: Any, y: Array) -> tuple[Array, Array, list]:
        """Return the policy's `classes_`, `counts_` and `estimators_`."""
        classes, fitted = self.values, []
        if isinstance(estimator, FrozenEstimator | None) or len(np.unique(y)) > 1:
            model = fit_one(y, classes)
            classes = np.union1d(classes, model.classes_)
            fitted = [(model, np.searchsorted(classes, model.classes_))]
        return classes, (y[:, None] == classes).sum(axis=0), fitted

    def unmodelled(self, counts: Array, fitted: list) -> Array:
        """Return the counts that stand in where no classifier gives a probability."""
        return np.zeros_like(counts) if fitted else counts

    def temper(self, table: Array, unseen: float, temperature: float) -> Array:
        """Give what is ruled out the weight `unseen`, and apply the temperature."""
        scores = np.log(np.where(table == 0, unseen, table)) / temperature
        table = np.maximum(softmax(scores, axis=1), TINY)
        return table / table.sum(axis=1, keepdims=True)

    def mode(self, table: Array) -> Array:
        return self.values[table.argmax(axis=1)]


class LabelSets:
    """One choice between 0 and 1 for each label."""

    def __init__(self, labels: Array) -> None:
        self.values, self.row_shape, self.losses = np.arange(2), labels.shape, LOSSES

    def fit(self, estimator: Any, fit_one: Any, y: Array) -> tuple[Array, Array, list]:
        y, labels = y.astype(int), np.arange(y.shape[1])
        groups = [labels] if isinstance(estimator, FrozenEstimator) else list(labels)
        if not isinstance(estimator, FrozenEstimator | None):
            # Most classifiers refuse a label that never varies.
            varying, tags = np.flatnonzero(np.ptp(y, axis=0)), get_tags(estimator)
            joint = tags.target_tags.multi_output or (
                tags.classifier_tags is not None and tags.classifier_tags.multi_label
            )
            is_joint = joint and len(varying) > int(tags.target_tags.single_output)
            groups = [varying] if is_joint else list(varying)
        fitted = [(fit_one(y[:, g], self.values), np.atleast_1d(g)) for g in groups]
        return labels, y.sum(axis=0), fitted

    def unmodelled(self, counts: Array, fitted: list) -> Array:
        return counts

    def temper(self, table: Array, unseen: float, temperature: float) -> Array:
        table = np.select([table == 0, table == 1], [unseen, 1 - unseen], table)
        return np.clip(expit(logit(table) / temperature), TINY, 1 - TINY)

    def mode(self, table: Array) -> Array:
        return (table > 0.5).astype(int)


def kind_of(y: Array, classes: Any = None) -> Classes | LabelSets:
    """Tell the kind from checked labels. `classes` defaults to those in `y`."""
    if y.ndim == 2:
        return LabelSets(np.arange(y.shape[1]))
    return Classes(np.unique(y if classes is None else classes))
