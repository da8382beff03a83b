"""Labelled data to simulate logs from."""

from skcrm.datasets._digits import load_digit_segments
from skcrm.datasets._libsvm import load_multilabel

__all__ = ["load_digit_segments", "load_multilabel"]
