"""LibSVM multilabel files: ``label,label index:value …``.

scikit-learn's reader is not used: it refuses unsorted indices and spaces among labels,
names no line in its errors, and takes fractional labels and NaN values as they come.
"""

import os
import re
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from skcrm._base.text_files import open_bytes, read_lines
from skcrm._base.typing import Array, Matrix

_HEAD = re.compile(r"[0-9]+(?:\s*,\s*[0-9]+)*(?!\S)")
_FEATURE = re.compile(
    r"[0-9]{1,9}:[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
)
_FEATURES = re.compile(rf"(?:\s*(?>{_FEATURE.pattern})(?!\S))*+\s*")
# Y is dense, so a stray large number must not decide its width.
_MAX_LABEL = 1_000_000
_REMEDY = "Write lines such as '0,2 1:0.5 7:1'."


def load_multilabel(
    train_path: str | os.PathLike[str], test_path: str | os.PathLike[str]
) -> tuple[Matrix, Array, Matrix, Array]:
    """Load a training and a test file in LibSVM's multilabel format.

    A line is ``label,label index:value index:value``, and may lack labels or
    features. Empty lines and comments after ``#`` hold no row. The files are read
    together, so their columns agree: labels count from 0 if either file has a label
    0, and from 1 otherwise; the same goes for features.

    Parameters
    ----------
    train_path, test_path : path-like
        Text files, compressed or not.

    Returns
    -------
    X_train : sparse CSR matrix of shape (n_train, n_features)
        The training features.
    Y_train : ndarray of shape (n_train, n_labels)
        The training labels, as 0 and 1.
    X_test : sparse CSR matrix of shape (n_test, n_features)
        The test features.
    Y_test : ndarray of shape (n_test, n_labels)
        The test labels.
    """
    X_train, Y_train, X_test, Y_test = load_sparse(train_path, test_path)
    return X_train, Y_train.toarray(), X_test, Y_test.toarray()


def load_sparse(
    train_path: Any, test_path: Any, first_label: int = 1
) -> tuple[Matrix, Matrix, Matrix, Matrix]:
    """Load both files with sparse labels, which count from 0 or `first_label`."""
    values, columns, ends = array("d"), array("i"), array("q", [0])
    labels, label_ends = array("i"), array("q", [0])
    for path in train_path, test_path:
        n_train = len(ends) - 1
        for row_labels, row_columns, row_values in _read_rows(path):
            labels.extend(row_labels)
            columns.extend(row_columns)
            values.extend(row_values)
            ends.append(len(columns))
            label_ends.append(len(labels))
        if len(ends) - 1 == n_train:
            raise ValueError(f"{path} has no rows. {_REMEDY}")
    if not (columns and labels):
        raise ValueError(
            f"Neither {train_path} nor {test_path} has a single "
            f"{'label' if columns else 'feature'}. {_REMEDY}"
        )
    X = _to_matrix(values, columns, ends, 1)
    Y = _to_matrix(np.ones(len(labels), int), labels, label_ends, first_label)
    return X[:n_train], Y[:n_train], X[n_train:], Y[n_train:]


def _to_matrix(values: Any, numbers: Any, ends: Any, first: int) -> Matrix:
    columns = np.asarray(numbers) - min(first, np.min(numbers))
    return sparse.csr_matrix((values, columns, ends)).sorted_indices()


def _read_rows(path: Any) -> Iterator[tuple[set[int], list[int], list[float]]]:
    with open_bytes(path) as stream:
        for number, line in read_lines(stream, str(path)):
            if content := line.partition("#")[0].lstrip("\ufeff").strip():
                try:
                    yield _parse(content)
                except ValueError as error:
                    raise ValueError(f"{path}, line {number}: {error}") from None


def _parse(line: str) -> tuple[set[int], list[int], list[float]]:
    labels: set[int] = set()
    if head := _HEAD.match(line):
        labels, line = set(map(int, head[0].split(","))), line[head.end() :]
        if max(labels) > _MAX_LABEL:
            raise ValueError(
                f"the label {max(labels)} is above {_MAX_LABEL}. "
                "Number the labels consecutively."
            )
    if not _FEATURES.fullmatch(line):
        word = next(word for word in line.split() if not _FEATURE.fullmatch(word))
        raise ValueError(
            f"cannot read {word[:40]!r}. A line is 'label,label index:value …', with "
            "whole labels and indices from 0 or 1, and values with a decimal point."
        )
    words = line.replace(":", " ").split()
    columns, values = list(map(int, words[::2])), list(map(float, words[1::2]))
    if len(set(columns)) < len(columns):
        raise ValueError("a feature index occurs twice. Give each feature one value.")
    if np.inf in values or -np.inf in values:
        raise ValueError("a value is too large for float64. Rescale the feature.")
    return labels, columns, values
