"""Propensities for a log that did not record them."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils import check_array, check_random_state

from skcrm._base.parameters import check_number
from skcrm._base.seeds import MAX_SEED, seeded_clone
from skcrm._base.typing import Array, Seed
from skcrm._data.candidates import features_of
from skcrm._data.checks import check_actions, check_same_length
from skcrm._data.chunks import is_chunked, refuse_frames
from skcrm._data.encoding.encoder import as_numbers
from skcrm._data.folds import Splits, splits_of
from skcrm._data.indexing import count_rows, take_rows
from skcrm._nuisance.imitation import held_out_logger_scores
from skcrm._optim.block import Block
from skcrm._spaces import DiscreteSpace, infer_space
from skcrm._spaces.policy import ModelPolicy
from skcrm.exceptions import OverlapWarning

# Boosting fits a model for each column of scores, to dense features.
_MOST_BOOSTED_COLUMNS = 30
_LEAST_BOOSTED_ROWS = 200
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
        default a linear policy or boosted trees, whichever makes the held-out actions
        likelier; both are regularised on held-out rows.
    n_folds : int, default=5
        The number of folds. Identical contexts share one.
    groups : array-like of shape (n_rows,), default=None
        Rows that must share a fold, such as those of one user.
    random_state : int, RandomState instance or None, default=0
        Seeds the folds, and an `estimator` that has no seed.

    Returns
    -------
    ndarray of shape (n_rows,)
        The propensities, to pass to `Feedback`.

    Warns
    -----
    OverlapWarning
        If the contexts all but determine the actions.
    """
    refuse_frames(X=X, actions=actions)
    if is_chunked(X) or is_chunked(actions):
        raise ValueError(
            "estimate_propensities needs the log in memory. Compute the Dask arrays, "
            "or call it on each chunk with map_blocks."
        )
    check_number("n_folds", n_folds, 2, integer=True)
    actions = check_actions(actions)
    check_same_length(X=count_rows(X), actions=len(actions))
    space = infer_space(X, actions)
    features = check_array(features_of(as_numbers(X)), accept_sparse="csr", dtype=float)
    log = Block.of(features, actions, space, None)
    rng = check_random_state(random_state)
    codes, splits = log.codes, splits_of(log.folds(n_folds, groups, rng))
    if len(splits) < 2:
        raise ValueError(
            "Cross-fitting needs at least two distinct contexts or groups. With one "
            "context, the propensities are the actions' frequencies."
        )
    if estimator is None:
        scores = held_out_logger_scores(log, splits)
        scores = _boosted_if_better(log, splits, scores, rng.randint(MAX_SEED))
    else:
        scores = _classifier_scores(
            seeded_clone(estimator, rng), X, actions, space, splits
        )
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


def _boosted_if_better(log: Block, splits: Splits, linear: Array, seed: int) -> Array:
    """Return held-out scores of boosted trees, unless the linear ones are likelier."""
    space, codes = log.space, log.codes
    is_unsuited = log.is_sparse or space.n_columns > _MOST_BOOSTED_COLUMNS
    if is_unsuited or len(log) < _LEAST_BOOSTED_ROWS:
        return linear
    is_taken, chances = space.indicators(codes), np.empty_like(linear)
    for train, test in splits:
        fitted, held_out = space.take(train)[1], space.take(test)[1]
        boost = partial(
            _boost, log.features[fitted], is_taken[fitted], log.features[held_out], seed
        )
        chances[held_out] = space.stack_chances(boost)
    boosted = _rescale(space.scores_of(chances.clip(_DOUBT, 1 - _DOUBT)), codes, space)
    return max(
        linear, boosted, key=lambda s: space.log_likelihood(s.copy(), codes)[0].sum()
    )


def _boost(X: Array, is_taken: Array, X_test: Array, seed: int, column: int) -> Array:
    """Return the chance of a column, from shallow trees that are stopped early."""
    y = is_taken[:, column]
    if min(y.sum(), (~y).sum()) < 20:
        return np.full(len(X_test), (y.sum() + 0.5) / (len(y) + 1))
    model = HistGradientBoostingClassifier(
        learning_rate=0.2,
        max_iter=300,
        max_depth=2,
        min_samples_leaf=40,
        early_stopping=True,
        validation_fraction=0.2,
        n_iter_no_change=5,
        random_state=seed,
    )
    return model.fit(X, y).predict_proba(X_test)[:, 1]


def _classifier_scores(
    estimator: Any,
    X: Any,
    actions: Array,
    space: DiscreteSpace,
    splits: Splits,
) -> Array:
    chances = np.zeros(space.indicators(space.encode(actions)).shape)
    for train, test in splits:
        model = clone(estimator).fit(take_rows(X, train), actions[train])
        found: Any = ModelPolicy(model).distribution(take_rows(X, test))
        entries, names = np.asarray(space.take(test)[1]), found.space.column_names
        # A fold may lack a class.
        columns = (
            np.arange(space.n_columns)
            if names is None
            else space.encode(found.space.classes)
        )
        chances[np.ix_(entries, columns)] = found.probabilities
    return space.scores_of(chances.clip(_DOUBT, 1 - _DOUBT))


def _rescale(scores: Array, codes: Array, space: DiscreteSpace) -> Array:
    """Fit one slope, and an offset per column, so that the base rates are right."""

    def objective(coef: Array) -> tuple[float, Array]:
        slope, offsets = coef[0], coef[1:]
        fits, slopes = space.log_likelihood(slope * scores + offsets, codes)
        gradient = np.append(-np.sum(slopes * scores), offsets - slopes.sum(axis=0))
        return (offsets @ offsets / 2 - fits.sum()) / len(codes), gradient / len(codes)

    start = np.zeros(1 + space.n_columns)
    bounds = [(0, None)] + [(None, None)] * space.n_columns
    coef = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return coef[0] * scores + coef[1:]


def _calibrate(scores: Array, codes: Array, space: DiscreteSpace) -> Array:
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
