"""The forms in which members see the contexts. Each has a row for each entry.

=========  ======================================================================
table      The features as they came.
given      The same if they are finite numbers, and else `encoded`.
encoded    What `make_table_encoder` gives.
numbers    `encoded` in float32, without the sparse columns that hold nothing.
dense      `numbers`, or the fullest of its columns if it is sparse.
bins       The quantile bin of each value of `dense`.
kernel     Nyström features of a Gaussian kernel on `dense`.
=========  ======================================================================

Nothing here looks at actions or losses, so all folds share one recipe.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils import check_array

from skcrm._base.typing import Array, Matrix
from skcrm._data.candidates import features_of
from skcrm._data.encoding.encoder import make_table_encoder
from skcrm._data.indexing import take_rows

# Sparse input up to this size is treated as dense.
_DENSE_COLUMNS, _DENSE_CELLS = 500, 25_000_000
# Of larger input, the fullest columns serve trees and kernels if they hold this share.
_FULLEST_COLUMNS, _FULLEST_SHARE = 64, 1 / 3
_N_BINS = 128
_SAMPLED_ROWS = 20_000
_FEWEST_LANDMARKS, _MOST_LANDMARKS = 100, 500
# Bounds on entries × landmarks, and on that times the columns of the scores.
_KERNEL_CELLS, _KERNEL_WORK = 3e7, 1.5e8


class Views:
    """The views of some contexts, each made when it is first asked for.

    Products are taken in `dtype`. Training saves time and memory with float32, whose
    rounding would make a served probability depend on the size of the batch.
    """

    def __init__(
        self, recipe: dict[str, Any], X: Any, space: Any, dtype: Any = np.float64
    ) -> None:
        self.recipe, self.X, self.space, self.dtype = recipe, X, space, dtype
        self._made: dict[str, Any] = {"table": features_of(X)}

    def __getitem__(self, name: str) -> Any:
        if name not in self._made:
            self._made[name] = _MAKERS[name](self)
        return self._made[name]

    def prepare(self, names: list[str]) -> None:
        """Make these views now, so that parallel jobs share them."""
        self._made |= {name: self[name] for name in names}

    def take(self, rows: Array) -> "Views":
        """Return the views of some rows of the log."""
        return _Part(self, rows)


class _Part(Views):
    def __init__(self, whole: Views, rows: Array) -> None:
        space, self._entries = whole.space.take(rows)
        super().__init__(whole.recipe, take_rows(whole.X, rows), space, whole.dtype)
        self._whole = whole

    def __getitem__(self, name: str) -> Any:
        return take_rows(self._whole[name], self._entries)


def fit_views(X: Any, space: Any, rng: np.random.RandomState) -> Views:
    """Learn a recipe. It has no key for a view that does not suit the log."""
    table = features_of(X)
    n_entries, width = table.shape
    is_narrow = width <= _DENSE_COLUMNS and n_entries * width <= _DENSE_CELLS
    encoder = make_table_encoder().set_output(transform="default")
    encoder.fit(table.toarray() if sparse.issparse(table) and is_narrow else table)
    recipe = {"encoder": encoder, "is_numeric": _is_numeric(table), "used": None}
    views = Views(recipe, X, space, np.float32)
    if sparse.issparse(encoded := views["encoded"]):
        recipe["used"] = np.union1d(encoded.indices, [0])
        counts = np.bincount(views["numbers"].indices, minlength=1)
        n_fullest = min(_FULLEST_COLUMNS, _DENSE_CELLS // n_entries + 1)
        fullest = np.sort(np.argsort(-counts, kind="stable")[:n_fullest])
        if counts[fullest].sum() < _FULLEST_SHARE * counts.sum():
            return views
        recipe["dense"] = fullest
    else:
        recipe["dense"] = slice(None)
    sample = views["dense"][rng.permutation(n_entries)[:_SAMPLED_ROWS]]
    levels = np.linspace(0, 1, _N_BINS + 1)[1:-1]
    recipe["bins"] = np.quantile(sample, levels, axis=0, method="lower").T.copy()
    affordable = min(_KERNEL_CELLS, _KERNEL_WORK / space.n_columns) // n_entries
    if affordable >= _FEWEST_LANDMARKS:
        recipe["kernel"] = _fit_kernel(sample, int(min(affordable, _MOST_LANDMARKS)))
    return views


def to_bins(dense: Array, edges: Array) -> Array:
    """Bin the values once, which boosting would do slowly in each weighted fit."""
    columns = [np.searchsorted(*pair) for pair in zip(edges, dense.T, strict=True)]
    return np.array(columns, dtype=np.uint8).T


def _is_numeric(table: Any) -> bool:
    dtypes = table.dtypes if hasattr(table, "columns") else [table.dtype]
    if not all(
        isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes
    ):
        return False
    values = table.data if sparse.issparse(table) else table
    return bool(np.isfinite(np.asarray(values, dtype=float)).all())


def _fit_kernel(sample: Array, n_landmarks: int) -> dict[str, Any]:
    """Unlike scikit-learn's Nystroem, give uncorrelated features, for the solver."""
    low, high = sample.min(axis=0), sample.max(axis=0)
    # Standardised, a rare category would outweigh all other columns.
    has_two_values = ((sample == low) | (sample == high)).all(axis=0)
    scale = np.where(has_two_values, (high - low) / 2, sample.std(axis=0))
    kernel = {
        "centre": sample.mean(axis=0),
        "scale": np.where(high > low, scale, np.inf),
    }
    rows = _standardised(sample[: 4 * n_landmarks], kernel)
    firsts = np.sort(np.unique(rows, axis=0, return_index=True)[1])
    landmarks = rows[firsts[:n_landmarks]]
    distances = euclidean_distances(landmarks.astype(np.float64), squared=True)
    gamma = 1 / (distances.mean() or 1)
    variances, axes = np.linalg.eigh(np.exp(-gamma * distances))
    is_kept = variances > 1e-6 * variances[-1]
    projection = (axes[:, is_kept] / np.sqrt(variances[is_kept])).astype(np.float32)
    return kernel | {"landmarks": landmarks, "gamma": gamma, "projection": projection}


def _standardised(dense: Array, kernel: dict[str, Any]) -> Array:
    return np.clip((dense - kernel["centre"]) / kernel["scale"], -5, 5)


def _kernel(views: Views) -> Array:
    kernel = views.recipe["kernel"]
    rows = _standardised(views["dense"], kernel).astype(views.dtype, copy=False)
    landmarks = kernel["landmarks"]
    exponents = rows @ (2 * landmarks.T)
    exponents -= np.square(rows).sum(axis=1, keepdims=True)
    exponents -= np.square(landmarks).sum(axis=1)
    exponents *= kernel["gamma"]
    return np.exp(exponents, out=exponents) @ kernel["projection"]


def _given(views: Views) -> Matrix:
    if not views.recipe["is_numeric"]:
        return views["encoded"]
    return check_array(
        views["table"], accept_sparse="csr", ensure_all_finite="allow-nan"
    )


def _numbers(views: Views) -> Matrix:
    encoded, used = views["encoded"], views.recipe["used"]
    if used is None:
        # Beyond this bound, float32 products could overflow.
        return np.clip(encoded, -1e15, 1e15).astype(np.float32)
    numbers = encoded[:, used].astype(np.float32)
    numbers.sum_duplicates()
    return numbers


def _dense(views: Views) -> Array:
    columns = views["numbers"][:, views.recipe["dense"]]
    return columns.toarray() if sparse.issparse(columns) else columns


_MAKERS: dict[str, Callable[[Views], Any]] = {
    "given": _given,
    "encoded": lambda views: views.recipe["encoder"].transform(views["table"]),
    "numbers": _numbers,
    "dense": _dense,
    "bins": lambda views: to_bins(views["dense"], views.recipe["bins"]),
    "kernel": _kernel,
}
