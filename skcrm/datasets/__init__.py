"""Labelled data to simulate logs from."""

from skcrm.datasets._digits import load_digit_segments
from skcrm.datasets._fetch import fetch_multilabel
from skcrm.datasets._libsvm import load_multilabel

__all__ = ["fetch_multilabel", "load_digit_segments", "load_multilabel"]
