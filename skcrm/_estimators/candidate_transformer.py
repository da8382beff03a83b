"""Ordinary transformers for Candidates."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from skcrm._base.typing import Matrix
from skcrm._data import Candidates, crossing
from skcrm._data.candidates import starts_of

# Up to this many products of dense columns are dense too.
_DENSE = 50


class CandidateTransformer(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Apply a transformer to the stacked features of `Candidates`, in a pipeline.

    Parameters
    ----------
    transformer : transformer
        Any unsupervised scikit-learn step. It sees one row per candidate, and no `y`.
    cross : bool, default=False
        Whether to add the products of the transformed columns that all of a row's
        candidates share, such as the user's, with the other columns. Without them, a
        linear policy ranks the candidates alike for every user.

    Attributes
    ----------
    transformer_ : transformer
        The fitted clone.
    shared_ : ndarray of bool
        With `cross`, which of the transformed columns were shared in `fit`.

    Examples
    --------
    >>> from sklearn.preprocessing import MaxAbsScaler
    >>> from skcrm import Candidates, CandidateTransformer
    >>> X = Candidates([[2.0], [4.0], [8.0]], counts=[2, 1])
    >>> CandidateTransformer(MaxAbsScaler()).fit_transform(X).features.ravel()
    array([0.25, 0.5 , 1.  ])
    """

    # Pickles name the public path, so that they outlive a move of this file.
    __module__ = "skcrm"

    cross = False  # For models that were saved before the argument existed.

    def __init__(self, transformer: Any, *, cross: bool = False) -> None:
        self.transformer = transformer
        self.cross = cross

    def fit(self, X: Candidates, y: Any = None) -> Self:
        """Fit a clone of the transformer to the stacked features.

        Parameters
        ----------
        X : Candidates
            The candidates.
        y : any, default=None
            Ignored: it has a row for each decision, not for each candidate.

        Returns
        -------
        self
            The fitted transformer.
        """
        self.transformer_ = clone(self.transformer).fit(_features(X))
        if self.cross:
            features = _as_matrix(self.transformer_.transform(X.features))
            first_rows = starts_of(X.counts).repeat(X.counts)
            self.shared_ = crossing.shared_columns(features, first_rows)
            # One-hot columns give many products, of which few ever occur.
            self._products = np.unique(self._all_products(features).indices)
        return self

    def transform(self, X: Candidates) -> Candidates:
        """Transform the stacked features.

        Parameters
        ----------
        X : Candidates
            The candidates.

        Returns
        -------
        Candidates
            The same rows and candidates, with new features.
        """
        check_is_fitted(self)
        features = self.transformer_.transform(_features(X))
        if self.cross:
            features = _as_matrix(features)
            products = self._all_products(features)[:, self._products]
            is_small = not sparse.issparse(features) and products.shape[1] <= _DENSE
            features = crossing.side_by_side(
                features, products.toarray() if is_small else products
            )
        return X.with_features(features)

    def _all_products(self, features: Matrix) -> Matrix:
        features = sparse.csr_array(features)
        return crossing.cross(features[:, self.shared_], features[:, ~self.shared_])

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the container of the transformed features.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            Passed on to the transformer. The result is `Candidates` in any case.

        Returns
        -------
        self
            This transformer.
        """
        for step in (self.transformer, getattr(self, "transformer_", None)):
            if step is not None:
                step.set_output(transform=transform)
        return self


def _as_matrix(features: Any) -> Matrix:
    return check_array(
        features, accept_sparse="csr", input_name="the features to cross"
    )


def _features(X: Any) -> Any:
    if not isinstance(X, Candidates):
        raise ValueError(
            f"X must be Candidates; got {type(X).__name__}. For a plain table, use the "
            "transformer itself."
        )
    return X.features
