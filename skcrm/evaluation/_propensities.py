"""Propensities for a log that did not record them."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import logit
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler

from skcrm._base.parameters import check_number
from skcrm._base.typing import Array, Matrix, Seed
from skcrm._data import Candidates
from skcrm._data.checks import check_actions, check_same_length
from skcrm._data.chunks import is_chunked
from skcrm._data.encoder import as_numbers
from skcrm._data.indexing import count_rows, take_rows
from skcrm._optim.folds import context_folds
from skcrm._spaces import ActionSpace, Multiclass, Multilabel, Ragged
from skcrm._spaces.policy import policy_distribution
from skcrm.exceptions import OverlapWarning

# L2 penalties on the summed log-likelihood of standardised features, strongest first.
_PENALTIES = 10.0 ** np.arange(5, -2, -1)
# A model's claim of certainty is read as this far from it, to give a finite score.
_DOUBT = 1e-12
# A logger whose typical action is this predictable has hardly explored.
_DETERMINISTIC = 0.99


def estimate_propensities(
    X: Any,
    actions: Any,
    *,
    estimator: Any = None,
    n_folds: int = 5,
    groups: Any = None,
    random_state: Seed = 0,
) -> Array:
    """Estimate the probability with which each logged action was taken.

    Each row's probability comes from a model that never saw the row. The models are
    then calibrated: a temperature and a share of uniform exploration, and for a given
    `estimator` the base rates too, are fitted to the held-out predictions.

    This is a last resort. It is right only if `X` holds everything that the logger
    looked at, and no interval allows for its error.

    Parameters
    ----------
    X : array-like, sparse matrix or Candidates of shape (n_rows, n_features)
        The contexts. The built-in model also takes categories and missing values.
    actions : array-like of shape (n_rows,) or (n_rows, n_labels)
        The logged actions.
    estimator : classifier, default=None
        Any classifier or pipeline with `predict_proba`, cloned for each fold. By
        default a linear policy, its penalty chosen by held-out likelihood.
    n_folds : int, default=5
        The number of folds. Identical contexts share one.
    groups : array-like of shape (n_rows,), default=None
        Rows that must share a fold, such as those of one user.
    random_state : int, RandomState instance or None, default=0
        Seeds the folds.

    Returns
    -------
    ndarray of shape (n_rows,)
        The propensities, to pass to `Feedback`.

    Warns
    -----
    OverlapWarning
        If the contexts all but determine the actions.
    """
    if is_chunked(X) or is_chunked(actions):
        raise ValueError(
            "estimate_propensities needs the log in memory. Compute the Dask arrays, "
            "or call it on each chunk with map_blocks."
        )
    check_number("n_folds", n_folds, 2, integer=True)
    actions = check_actions(actions)
    check_same_length(X=count_rows(X), actions=len(actions))
    space = _space(X, actions)
    codes, numbers = space.encode(actions), as_numbers(X)
    folds = context_folds(numbers, n_folds, groups=groups, random_state=random_state)
    splits = [
        (np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
        for fold in np.unique(folds)
    ]
    if len(splits) < 2:
        raise ValueError(
            "Cross-fitting needs at least two distinct contexts or groups. With one "
            "context, the propensities are the actions' frequencies."
        )
    if estimator is None:
        scores = _linear_scores(numbers, codes, space, splits)
    else:
        scores = _classifier_scores(estimator, X, actions, space, splits)
        scores = _rescale(scores, codes, space)
    propensities = _calibrate(scores, codes, space)
    if np.quantile(propensities, 0.1) > _DETERMINISTIC:
        warnings.warn(
            "The contexts all but determine the actions, so the log says next to "
            "nothing about other actions. Log with some exploration.",
            OverlapWarning,
            stacklevel=2,
        )
    return propensities


def _space(X: Any, actions: Array) -> ActionSpace:
    if isinstance(X, Candidates):
        return Ragged.of(X)
    if actions.ndim == 2:
        return Multilabel(actions.shape[1])
    return Multiclass(np.asarray(np.unique(actions)))


def _linear_scores(
    X: Any, codes: Array, space: ActionSpace, splits: list[tuple[Array, Array]]
) -> Array:
    """Return held-out scores, weakening the penalty for as long as that helps them."""
    features = X.features if isinstance(X, Candidates) else X
    if sparse.issparse(features) and 1.5 * features.nnz > np.prod(features.shape):
        # No larger as an array, and centred features converge in far fewer steps.
        features = features.toarray()
    scaler = StandardScaler(with_mean=not sparse.issparse(features))
    features = scaler.set_output(transform="default").fit_transform(
        features.astype(np.float64)
    )
    coefs = np.zeros((len(splits), features.shape[1] + 1, space.n_columns))
    best = np.zeros((features.shape[0], space.n_columns))
    best_fit = -np.inf
    for penalty in _PENALTIES:
        scores = np.empty_like(best)
        for coef, (train, test) in zip(coefs, splits, strict=True):
            part, entries = space.take(train)
            coef[:] = _fit(features[entries], codes[train], part, penalty, coef)
            _, entries = space.take(test)
            scores[entries] = features[entries] @ coef[:-1] + coef[-1]
        fit = space.log_likelihood(scores.copy(), codes)[0].sum()
        if fit < best_fit:
            break
        best, best_fit = scores, fit
    return best


def _fit(
    features: Matrix, codes: Array, space: ActionSpace, penalty: float, start: Array
) -> Array:
    # The intercept's slight penalty keeps it finite for an action that a fold lacks.
    strength = np.append(np.full(len(start) - 1, penalty), 0.01)[:, None]

    def objective(flat: Array) -> tuple[float, Array]:
        coef = flat.reshape(start.shape)
        fits, slopes = space.log_likelihood(features @ coef[:-1] + coef[-1], codes)
        gradient = strength * coef - np.vstack(
            [features.T @ slopes, slopes.sum(axis=0)]
        )
        value = np.sum(strength * coef**2) / 2 - fits.sum()
        return value / len(codes), gradient.ravel() / len(codes)

    result = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", tol=1e-7)
    return result.x.reshape(start.shape)


def _classifier_scores(
    estimator: Any,
    X: Any,
    actions: Array,
    space: ActionSpace,
    splits: list[tuple[Array, Array]],
) -> Array:
    n_entries = len(space.positions) if isinstance(space, Ragged) else len(actions)
    chances = np.zeros((n_entries, space.n_columns))
    for train, test in splits:
        model = clone(estimator).fit(take_rows(X, train), actions[train])
        seen, table = policy_distribution(model, take_rows(X, test))
        if isinstance(space, Multiclass):
            chances[np.ix_(test, space.encode(seen.classes))] = table
        else:
            chances[space.take(test)[1]] = table
    chances = chances.clip(_DOUBT, 1 - _DOUBT)
    return logit(chances) if isinstance(space, Multilabel) else np.log(chances)


def _rescale(scores: Array, codes: Array, space: ActionSpace) -> Array:
    """Fit one slope, and an offset a column, so that the base rates come out right."""

    def objective(coef: Array) -> tuple[float, Array]:
        slope, offsets = coef[0], coef[1:]
        fits, slopes = space.log_likelihood(slope * scores + offsets, codes)
        gradient = np.append(-np.sum(slopes * scores), offsets - slopes.sum(axis=0))
        return (offsets @ offsets / 2 - fits.sum()) / len(codes), gradient / len(codes)

    start = np.zeros(1 + space.n_columns)
    bounds = [(0, None)] + [(None, None)] * space.n_columns
    coef = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return coef[0] * scores + coef[1:]


def _calibrate(scores: Array, codes: Array, space: ActionSpace) -> Array:
    def propensities(sharpness: float, epsilon: float) -> Array:
        chances = space.probabilities(sharpness * scores)
        mixed = (1 - epsilon) * chances + epsilon * space.uniform()
        return space.probability_of(mixed, codes)

    def surprise(logs: Array) -> float:
        return -np.log(propensities(*np.exp(logs)) + np.finfo(float).tiny).mean()

    # A log of n rows cannot rule out exploration that is rarer than about 1/n.
    bounds = np.log([(1e-3, 100), (0.1 / len(codes), 1)])
    result = minimize(surprise, np.log([1, 0.1]), method="L-BFGS-B", bounds=bounds)
    return np.minimum(propensities(*np.exp(result.x)), 1)
