"""A table into a matrix of finite numbers, for every part of skcrm that needs one."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from skcrm._base.parameters import check_number
from skcrm._base.typing import Array, Matrix
from skcrm._data.candidates import features_of, with_features
from skcrm._data.chunks import refuse_lazy
from skcrm._data.encoding.column_encodings import (
    Encoding,
    encode,
    fit_encoding,
    name_outputs,
)
from skcrm._data.encoding.table_columns import Column, split_columns

# Trees are much faster on dense input, so a small result is dense.
_DENSE_COLUMNS = 500
_DENSE_CELLS = 25_000_000


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turn a table with categories, text, dates and gaps into finite numbers.

    Gaps among numbers are filled with the median, and marked in a further column.
    Dates and durations count as seconds. Strings and pandas categoricals get an
    indicator for each value, and sentences one for each word. A sparse matrix only
    has its gaps set to 0 and marked.

    Parameters
    ----------
    standardize : bool, default=True
        Whether to give numbers mean 0 and variance 1. Columns of 0 and 1 stay so.
    rank_skewed : bool, default=True
        Whether to replace heavy-tailed numbers, such as amounts of money, with the
        normal scores of their ranks. Their order is kept.
    max_categories : int, default=10_000
        The most indicators for one column. Beyond it, the rarest values share one.
        So do values seen fewer than 10 times, in a column with over 100 values. A
        value that `fit` never saw counts as rare, or sets no indicator if none was.

    Attributes
    ----------
    encodings_ : list of dict
        What was learned about each column of a dense table. Its ``"kind"`` is
        ``"number"``, ``"category"`` or ``"text"``.
    sparse_output_ : bool
        Whether `transform` gives a sparse matrix, as it does if the result is large
        and mostly zeros.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if they had any. `transform` picks a frame's columns by name.

    See Also
    --------
    make_table_encoder : The encoder that ``skcrm learn`` uses.
    """

    __module__ = "skcrm"

    def __init__(
        self,
        *,
        standardize: bool = True,
        rank_skewed: bool = True,
        max_categories: int = 10_000,
    ) -> None:
        self.standardize = standardize
        self.rank_skewed = rank_skewed
        self.max_categories = max_categories

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's kind, scale and categories.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
            The table.
        y : object, default=None
            Ignored.

        Returns
        -------
        self
            The fitted encoder.
        """
        check_number("max_categories", self.max_categories, 2, integer=True)
        X = check_table(X)
        validate_data(self, X, skip_check_array=True)
        self.encodings_: list[Encoding] = []
        self._sparse_gaps = None
        if sparse.issparse(X):
            self._sparse_gaps = np.unique(X.indices[~np.isfinite(X.data)])
        else:
            settings = self.standardize, self.rank_skewed, self.max_categories
            self.encodings_ = [fit_encoding(c, *settings) for c in split_columns(X)]
        width = len(self.get_feature_names_out())
        is_small = width <= _DENSE_COLUMNS and width * X.shape[0] <= _DENSE_CELLS
        is_full = width <= 3 * X.shape[1]
        self.sparse_output_ = sparse.issparse(X) or not (is_small or is_full)
        return self

    def transform(self, X: Any) -> Matrix:
        """Encode a table.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
            A table with the columns seen in `fit`.

        Returns
        -------
        ndarray or sparse matrix of shape (n_rows, n_features_out)
            Finite numbers.
        """
        check_is_fitted(self)
        X = check_table(X)
        if self._sparse_gaps is not None:
            validate_data(self, X, skip_check_array=True, reset=False)
            parts = _fill_sparse(sparse.csr_array(X), self._sparse_gaps)
        else:
            columns = zip(self._columns(X), self.encodings_, self._names(), strict=True)
            parts = [encode(*column) for column in columns]
        if self.sparse_output_ and not self._gives_frames():
            return _stack_sparse(parts)
        return np.hstack([p.toarray() if sparse.issparse(p) else p for p in parts])

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the encoded columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the table's columns. By default those seen in `fit`.

        Returns
        -------
        ndarray of str
            Such as ``age``, ``age_missing`` and ``town_Oslo``.
        """
        check_is_fitted(self)
        names = self._names() if input_features is None else list(input_features)
        if self._sparse_gaps is not None:
            outputs = names + [f"{names[j]}_missing" for j in self._sparse_gaps]
        else:
            pairs = zip(self.encodings_, names, strict=True)
            outputs = [output for pair in pairs for output in name_outputs(*pair)]
        return np.array(outputs, dtype=object)

    def _columns(self, X: Any) -> list[Column]:
        if hasattr(X, "columns") and hasattr(self, "feature_names_in_"):
            return split_columns(X, self.feature_names_in_)
        validate_data(self, X, skip_check_array=True, reset=False)
        return split_columns(X.toarray() if sparse.issparse(X) else X)

    def _names(self) -> list[str]:
        numbered = (f"x{j}" for j in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", numbered))

    def _gives_frames(self) -> bool:
        """Tell whether `set_output` asks for a frame, which cannot be sparse."""
        own = getattr(self, "_sklearn_output_config", {})
        return own.get("transform", get_config()["transform_output"]) != "default"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.categorical = True
        return tags


def make_table_encoder() -> TableEncoder:
    """Return the transformer with which ``skcrm learn`` encodes a table.

    Returns
    -------
    TableEncoder
        Not yet fitted. Put it before a learner in a pipeline.

    Examples
    --------
    >>> from skcrm import make_table_encoder
    >>> make_table_encoder().fit_transform([[20, "Oslo"], [40, "Rome"]])
    array([[-1.,  1.,  0.],
           [ 1.,  0.,  1.]])
    """
    return TableEncoder()


def as_numbers(X: Any) -> Any:
    """Return any contexts as finite numbers, for a model of losses or actions.

    Nothing here looks at actions or losses, so it may see all folds at once. A
    vector of texts gives word counts, and one of dictionaries a column for each key.
    """
    return with_features(X, _table_as_numbers(features_of(X)))


def _table_as_numbers(X: Any) -> Any:
    is_frame = hasattr(X, "columns")
    if not (is_frame or sparse.issparse(X)):
        X = np.array(X, dtype=object) if isinstance(X, list) else np.asarray(X)
        if X.ndim == 1 and isinstance(X[0], dict):
            return _table_as_numbers(DictVectorizer().fit_transform(X))
        if X.ndim == 1 and all(isinstance(text, str) for text in X):
            words = CountVectorizer(token_pattern=r"\w+", dtype=np.float64)
            return words.fit_transform(X)
        X = X.reshape(len(X), -1)
        if X.dtype.kind == "f" and np.isfinite(X).all():
            return X
    elif not is_frame and np.isfinite((X := X.tocsr()).data).all():
        return X
    encoder = TableEncoder(standardize=False, rank_skewed=is_frame)
    return encoder.set_output(transform="default").fit_transform(X)


def check_table(X: Any) -> Any:
    """Return a frame as it is, and any other table as an array or a CSR matrix."""
    refuse_lazy(X, "X")
    if hasattr(X, "columns") and 0 not in X.shape:
        return X
    # In a list, NumPy would turn the numbers beside a string into strings.
    dtype = object if isinstance(X, list) else None
    return check_array(X, accept_sparse="csr", dtype=dtype, ensure_all_finite=False)


def _fill_sparse(X: Matrix, gap_columns: Array) -> list[Matrix]:
    is_gap = ~np.isfinite(X.data)
    filled, marks = X.astype(np.float64), X.astype(np.float64)
    filled.data[is_gap] = 0
    marks.data[:] = is_gap
    marks.eliminate_zeros()
    return [filled, marks[:, gap_columns]]


def _stack_sparse(parts: list[Matrix]) -> Matrix:
    stacked = sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
    if stacked.nnz < 2**31:  # scikit-learn's trees take only 32-bit indices.
        stacked.indices = stacked.indices.astype(np.int32)
        stacked.indptr = stacked.indptr.astype(np.int32)
    return stacked
