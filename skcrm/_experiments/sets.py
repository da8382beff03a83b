"""Finding the labelled data that an experiment runs on."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from scipy import sparse
from sklearn.model_selection import train_test_split

from skcrm._base.parameters import check_option
from skcrm._base.typing import Array, Matrix
from skcrm.datasets import fetch_multilabel, load_digit_segments, load_multilabel
from skcrm.datasets._fetch import FILES

_TRAIN_FILE = re.compile(r"(?:(.+)[_.-])?train((?:\.\w+)*)")


class LabelledSet(NamedTuple):
    """A multilabel set with its split."""

    name: str
    X_train: Matrix
    Y_train: Array
    X_test: Matrix
    Y_test: Array


def load_sets(names: Sequence[str], folder: Path | None) -> Iterator[LabelledSet]:
    """Yield the named sets from `folder` or by download; with neither, the digits."""
    if folder is not None:
        found = _find_pairs(folder)
        for name in names:
            check_option(f"With --data {folder}, --dataset", name, found)
        pairs = [(name, _only_pair(name, found[name])) for name in names or found]
        for name, pair in pairs:
            yield _fastest_form(name, *load_multilabel(*pair))
    elif names:
        for name in names:
            check_option("Without --data, --dataset", name, FILES)
        for name in names:
            yield _fastest_form(name, *fetch_multilabel(name))
    else:
        X_train, X_test, Y_train, Y_test = train_test_split(
            *load_digit_segments(), test_size=0.5, random_state=0
        )
        yield LabelledSet("digit segments", X_train, Y_train, X_test, Y_test)


def _find_pairs(folder: Path) -> dict[str, list[tuple[Path, Path]]]:
    """Return the training and test files in a folder or one below, smallest first."""
    pairs: dict[str, list[tuple[Path, Path]]] = {}
    paths = [
        path for path in [*folder.iterdir(), *folder.glob("*/*")] if path.is_file()
    ]
    for train in sorted(paths, key=lambda path: (path.stat().st_size, path)):
        if not (match := _TRAIN_FILE.fullmatch(train.name)):
            continue
        start = train.name[: match.start(2)].removesuffix("train")
        test = train.with_name(f"{start}test{match[2]}")
        name = match[1] or train.resolve().parent.name
        pairs.setdefault(name, []).append((train, test))
    if not pairs:
        raise ValueError(
            f"{folder} holds no data set. It needs LibSVM files named like "
            "scene_train.svm and scene_test.svm, in it or one folder below."
        )
    return pairs


def _only_pair(name: str, pairs: list[tuple[Path, Path]]) -> tuple[Path, Path]:
    (train, test), *others = pairs
    if others:
        raise ValueError(
            f"{train} and {others[0][0]} are both the set {name!r}. Rename or move "
            "one of them, or pick other sets with --dataset."
        )
    if not test.is_file():
        raise ValueError(f"{train} has no test file. Put {test.name} beside it.")
    return train, test


def _fastest_form(
    name: str, X_train: Matrix, Y_train: Array, X_test: Matrix, Y_test: Array
) -> LabelledSet:
    # Scene and Yeast have hardly a zero, and dense products are several times quicker.
    if (
        sparse.issparse(X_train)
        and X_train.nnz > X_train.shape[0] * X_train.shape[1] / 2
    ):
        X_train, X_test = X_train.toarray(), X_test.toarray()
    return LabelledSet(name, X_train, Y_train, X_test, Y_test)
