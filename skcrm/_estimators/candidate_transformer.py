"""Ordinary transformers for Candidates."""

from typing import Any, Self

from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from skcrm._data import Candidates


class CandidateTransformer(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Apply a transformer to the stacked features of `Candidates`, in a pipeline.

    Parameters
    ----------
    transformer : transformer
        Any unsupervised scikit-learn step. It sees one row a candidate, and no `y`.

    Attributes
    ----------
    transformer_ : transformer
        The fitted clone.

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

    def __init__(self, transformer: Any) -> None:
        self.transformer = transformer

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
        return X.with_features(features)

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


def _features(X: Any) -> Any:
    if not isinstance(X, Candidates):
        raise ValueError(
            f"X must be Candidates; got {type(X).__name__}. For a plain table, use the "
            "transformer itself."
        )
    return X.features
