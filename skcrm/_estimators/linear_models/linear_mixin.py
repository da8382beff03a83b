"""What a fitted linear estimator stores, and how a later fit goes on from it."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from skcrm._base.typing import Array, Matrix
from skcrm._data import Feedback, chunks
from skcrm._data.candidates import features_of
from skcrm._data.checks import check_actions
from skcrm._estimators.common.inputs import (
    check_chunk_features,
    check_chunked_contexts,
    check_contexts,
    check_rows,
    fitted_space,
)
from skcrm._learners.linear.penalised import Fit, Penalised
from skcrm._learners.linear.stream import Stream
from skcrm._optim.problem import Problem
from skcrm._spaces import ActionSpace


class LinearMixin:
    """Gives `PolicyMixin` its scores, from `coef_` and `intercept_`.

    Predictions on a Dask array are Dask arrays, not yet computed.
    """

    coef_: Array
    intercept_: Array

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _read_scores(self, read: Callable[[ActionSpace, Array], Any], X: Any) -> Any:
        check_is_fitted(self)
        space, coef = fitted_space(self, X), (self.coef_, self.intercept_)
        if chunks.is_chunked(X):
            check_chunked_contexts(self, X, reset=False)
            return chunks.map_chunks(partial(_read_chunk, read, space, coef), X)
        if not _is_plain_row(self, X):
            X = check_contexts(self, X, reset=False)
        return read(space, _scores(features_of(X), *coef))


def store_policy(estimator: Any, problem: Problem, coef: Array) -> None:
    """Set the attributes that `LinearMixin` predicts from."""
    coef = problem.expand(coef.astype(problem.dtype))
    estimator.action_space_ = problem.space.name
    estimator.classes_ = problem.space.classes
    estimator.coef_ = coef[:-1].T
    estimator.intercept_ = coef[-1]


def store_fit(estimator: Any, problem: Problem, fit: Fit) -> None:
    """Set the attributes of a fit to a whole log, from which a stream may go on."""
    # With max_iter=0, the start itself was asked for.
    if not fit.converged and estimator.max_iter > 0:
        warnings.warn(
            f"{type(estimator).__name__} did not converge in max_iter="
            f"{estimator.max_iter} iterations. Raise max_iter, tol or alpha.",
            ConvergenceWarning,
            stacklevel=3,
        )
    for name in (
        "_stream",
        "M_",
        "alpha_",
        "mean_weight_",
        "effective_sample_size_",
        "_sharpness",
    ):
        vars(estimator).pop(name, None)
    estimator._seen = Stream.remember(problem)
    store_step(estimator, problem, fit)


def store_step(estimator: Any, problem: Problem, fit: Fit) -> None:
    """Set the attributes that every fit has, be it to a chunk."""
    store_policy(estimator, problem, fit.coef)
    vars(estimator).update(fit.attributes, n_iter_=fit.n_iter)


def check_problem(
    estimator: Any, X: Any, y: Any, sample_weight: Any
) -> tuple[Problem, Array | None]:
    """Check the arguments of `fit`. On a warm start, return the last fit too."""
    is_warm = estimator.warm_start and estimator.__sklearn_is_fitted__()
    rows, space = check_rows(estimator, X, y, sample_weight, reset=not is_warm)
    options = {"fit_intercept": estimator.fit_intercept}
    problem = Problem(rows, space, scaled=isinstance(y, Feedback), **options)
    if not is_warm:
        return problem, None
    first = problem.restrict(_last_coef(estimator, problem, "warm_start=True"))
    first[-1] *= problem.fit_intercept
    return problem, first


def check_chunk(
    estimator: Any, X: Any, y: Any, sample_weight: Any, classes: Any
) -> Problem:
    """Check the arguments of `partial_fit`."""
    is_log, is_fitted = isinstance(y, Feedback), estimator.__sklearn_is_fitted__()
    for part in (X, y.losses if is_log else y):
        chunks.refuse_lazy(part, "The input of partial_fit")
    if classes is not None:
        classes = np.unique(check_actions(classes, name="classes"))
    elif is_fitted:
        classes = estimator.classes_
    rows, space = check_rows(
        estimator, X, y, sample_weight, classes=classes, reset=not is_fitted
    )
    options = {"fit_intercept": estimator.fit_intercept, "keep_empty": True}
    problem = Problem(rows, space, scaled=is_log, **options)
    if is_fitted:
        _last_coef(estimator, problem, "partial_fit")
    return problem


def advance_stream(estimator: Any, problem: Problem, settings: Penalised) -> Stream:
    """Take a chunk into the estimator's stream, which begins at any fit it has."""
    if not hasattr(estimator, "_stream"):
        estimator._stream = Stream.begin(problem, settings.random_state)
        if estimator.__sklearn_is_fitted__():
            coef = _last_coef(estimator, problem, "partial_fit")
            Stream.resume(estimator._stream, estimator._seen, coef, settings.batch_size)
    return Stream(estimator._stream, problem, settings.stochastic)


def follow_labels(estimator: Any, problem: Problem, settings: Penalised) -> None:
    """Take one pass over a chunk of true labels."""
    stream = advance_stream(estimator, problem, settings)
    stream.follow_labels(settings.make_penalty(1 / stream.n_rows, problem.units))
    store_step(estimator, problem, Fit(stream.coef, 1, True, {}))


def _last_coef(estimator: Any, problem: Problem, how: str) -> Array:
    if not (
        problem.space.continues(estimator.action_space_, estimator.classes_)
        and estimator.coef_.shape[1] == problem.n_features
    ):
        raise ValueError(
            f"{how} continues from the last fit, which had other features or "
            "actions. Pass the same ones, or start from a clone."
        )
    coef = np.vstack([estimator.coef_.T, estimator.intercept_]).astype(np.float64)
    return coef / getattr(estimator, "_sharpness", 1)


def _is_plain_row(estimator: Any, X: Any) -> bool:
    """Tell if `X` is one sound row, whose usual checks would outlast its scores."""
    return (
        type(X) is np.ndarray
        and X.shape == (1, estimator.coef_.shape[1])
        and X.dtype in (np.float64, np.float32)
        and not hasattr(estimator, "feature_names_in_")
        and bool(np.isfinite(X).all())
    )


def _scores(features: Matrix, coef: Array, intercept: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        scores = features @ coef.T + intercept
    if not np.isfinite(scores).all():
        raise ValueError(
            "The scores overflow: X holds values far larger than those that the model "
            "was fitted to. Scale X as it was scaled then."
        )
    # Probabilities become propensities, which need float64's range.
    return scores.astype(np.float64, copy=False)


def _read_chunk(
    read: Callable[[ActionSpace, Array], Array],
    space: ActionSpace,
    coef: tuple[Array, Array],
    chunk: Matrix,
) -> Array:
    return read(space, _scores(check_chunk_features(chunk), *coef))
