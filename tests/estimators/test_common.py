"""scikit-learn's own checks, on true labels and again on logs."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from skcrm import Feedback, MaxEntClassifier, NormPOEMClassifier, POEMClassifier
from skcrm._data.checks import check_same_length, check_sample_weight
from skcrm._data.indexing import count_rows, take_rows
from skcrm._estimators.inputs import _check_labels


class FromLabels:
    """Logs each row twice: with its label at loss 0, and with another at loss 1."""

    def fit(self, X, y, sample_weight=None):
        return self._on_log(super().fit, X, y, sample_weight)

    def partial_fit(self, X, y, classes=None, sample_weight=None):
        return self._on_log(super().partial_fit, X, y, sample_weight, classes=classes)

    def score(self, X, y, sample_weight=None):
        return MaxEntClassifier.score(self, X, y, sample_weight)

    def _on_log(self, method, X, y, sample_weight, **options):
        if y is None:
            return method(X, y)
        y = _check_labels(y)
        X = X if hasattr(X, "shape") else np.asarray(X)
        check_same_length(X=count_rows(X), y=len(y))
        if len(y) == 0:
            return method(X, y)
        if y.ndim == 2:
            other = 1 - y
        else:
            classes, codes = np.unique(y, return_inverse=True)
            other = classes[codes - 1]
        twice = np.tile(np.arange(len(y)), 2)
        if sample_weight is not None:
            sample_weight = check_sample_weight(sample_weight, len(y))[twice]
        losses = np.repeat([0, 1], len(y))
        feedback = Feedback(np.concatenate([y, other]), losses, [0.5] * len(twice))
        return method(
            take_rows(X, twice), feedback, sample_weight=sample_weight, **options
        )


class POEMFromLabels(FromLabels, POEMClassifier):
    pass


class NormPOEMFromLabels(FromLabels, NormPOEMClassifier):
    pass


@pytest.mark.filterwarnings("ignore::skcrm.exceptions.NoFeedbackWarning")
@parametrize_with_checks([POEMClassifier(), NormPOEMClassifier(), MaxEntClassifier()])
def test_on_labels(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::skcrm.exceptions.OverlapWarning")
@parametrize_with_checks([POEMFromLabels(), NormPOEMFromLabels()])
def test_on_logs(estimator, check):
    check(estimator)
