"""The paper's data sets, downloaded once from the LibSVM collection."""

import bz2
import os
import shutil
import time
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
from sklearn.datasets import get_data_home

from skcrm._base.files import atomic_path
from skcrm._base.parameters import check_number, check_option
from skcrm._base.typing import Array, Matrix
from skcrm.datasets._libsvm import load_multilabel, load_sparse

_BASE_URL = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multilabel/"
FILES = {
    "scene": ("scene_train.bz2", "scene_test.bz2"),
    "yeast": ("yeast_train.svm.bz2", "yeast_test.svm.bz2"),
    "tmc2007": ("tmc2007_train.svm.bz2", "tmc2007_test.svm.bz2"),
    "lyrl": ("rcv1_topics_train.svm.bz2", "rcv1_topics_combined_test.svm.bz2"),
}
# RCV1's four top topics, as numbered in the files.
_LYRL_LABELS = np.array([33, 59, 70, 102])
_TIMEOUT_SECONDS = 60
# Client errors that can pass by themselves: a timeout and a rate limit.
_TRANSIENT = (408, 429)


def fetch_multilabel(
    name: str,
    *,
    data_home: str | os.PathLike[str] | None = None,
    base_url: str | None = None,
    n_retries: int = 3,
    delay: float = 1.0,
) -> tuple[Matrix, Array, Matrix, Array]:
    """Load one of the paper's data sets, downloading it on first use.

    The files come from Chih-Jen Lin's LibSVM collection, whose page names each set's
    authors. A download is kept only if it is a whole bzip2 file.

    Parameters
    ----------
    name : {"scene", "yeast", "tmc2007", "lyrl"}
        The set. "lyrl" is RCV1 with its four top topics, and has 781,265 test rows.
    data_home : path-like, default=None
        Files are kept in its folder ``skcrm``. None is scikit-learn's data home.
    base_url : str, default=None
        The address of a folder with the files. None is the environment variable
        ``SKCRM_DATA_URL`` or, without it, the LibSVM collection.
    n_retries : int, default=3
        How often a failed download is tried again.
    delay : float, default=1.0
        The seconds between two tries.

    Returns
    -------
    X_train, Y_train, X_test, Y_test
        As from `load_multilabel`.
    """
    check_option("name", name, FILES)
    check_number("n_retries", n_retries, 0, integer=True)
    check_number("delay", delay, 0)
    base_url = base_url or os.environ.get("SKCRM_DATA_URL") or _BASE_URL
    folder = Path(get_data_home(data_home)) / "skcrm"
    folder.mkdir(exist_ok=True)
    train, test = (folder / file for file in FILES[name])
    for path in train, test:
        if not path.exists():
            _download(f"{base_url.rstrip('/')}/{path.name}", path, n_retries, delay)
    if name != "lyrl":
        return load_multilabel(train, test)
    X_train, Y_train, X_test, Y_test = load_sparse(train, test, first_label=0)
    if Y_train.shape[1] <= _LYRL_LABELS.max():
        raise ValueError(
            f"{train} has no label {_LYRL_LABELS.max()}, so it is not RCV1. "
            "Delete it, and check base_url."
        )
    Y_train, Y_test = (Y[:, _LYRL_LABELS].toarray() for Y in (Y_train, Y_test))
    return X_train, Y_train, X_test, Y_test


def _download(url: str, path: Path, n_retries: int, delay: float) -> None:
    for retries_left in range(n_retries, -1, -1):
        try:
            with atomic_path(path) as scratch:
                with (
                    urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
                    scratch.open("wb") as file,
                ):
                    shutil.copyfileobj(response, file)
                _check_bzip2(scratch)
            return
        except (OSError, EOFError, HTTPException) as error:
            is_final = False
            if isinstance(error, HTTPError):
                error.close()
                is_final = error.code < 500 and error.code not in _TRANSIENT
            if is_final or not retries_left:
                raise OSError(
                    f"Could not download {url} ({error}). Save the file as {path} "
                    "yourself, or name a mirror in base_url or SKCRM_DATA_URL."
                ) from error
        time.sleep(delay)


def _check_bzip2(path: Path) -> None:
    """Raise unless the checksums hold: a cut transfer or an error page fails them."""
    with bz2.open(path) as file:
        while file.read(1 << 20):
            pass
