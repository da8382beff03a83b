"""The part of the loss that the context explains, whatever the action.

Members model what it leaves, so that they spend their splits on the actions. It aims
at the mean over all actions, and not over the logger's: where exactly one action is
right that mean is constant, and the losses stay as clean as they were.
"""

from typing import Any

import numpy as np
from scipy.optimize import nnls
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge

from skcrm._base.typing import Array
from skcrm._data.folds import Splits
from skcrm._learners.stack.prediction import Fitted, baseline_inputs
from skcrm._learners.stack.targets import inverse_propensities
from skcrm._learners.stack.views import Views
from skcrm._optim.block import Block
from skcrm._risks.overlap import effective_size

_FEWEST_BOOSTED_ROWS, _MOST_BOOSTED_COLUMNS = 1000, 100
# It is used if it explains this many times what one meaningless feature would.
_LEAST_EVIDENCE = 20


def fit_baseline(
    log: Block, views: Views, splits: Splits, held_out: Array, seed: int
) -> tuple[Array, list[Fitted]]:
    """Return the cross-fitted baseline, and the parts for `baseline_of`.

    The baseline has a row for each row of the log. It is the sum of its two columns,
    the linear and the boosted part.
    """
    weights = log.mass * inverse_propensities(log)
    weights /= weights.mean()
    models = _models(log, views, seed)
    inputs = {view: baseline_inputs(view, views) for view in models}

    def fit(view: str, rows: Any) -> Fitted:
        X, y, row_weights = inputs[view][rows], log.losses[rows], weights[rows]
        model = clone(models[view]).fit(X, y, sample_weight=row_weights)
        mean = float(np.average(y, weights=row_weights))
        return {"view": view, "model": model, "mean": mean}

    predictions = np.zeros((len(log), 2))
    for column, view in enumerate(models):
        for train, test in splits:
            part = fit(view, train)
            predicted = part["model"].predict(inputs[view][test])
            predictions[test, column] = predicted - part["mean"]
    factors = _factors(predictions[held_out], log.losses[held_out], weights[held_out])
    parts = []
    never_held_out = np.setdiff1d(np.arange(len(log)), held_out)
    for column, view in enumerate(models):
        if factors[column]:
            parts.append(part := fit(view, slice(None)) | {"factor": factors[column]})
            if len(never_held_out):
                predicted = part["model"].predict(inputs[view][never_held_out])
                predictions[never_held_out, column] = predicted - part["mean"]
    return predictions * factors, parts


def _models(log: Block, views: Views, seed: int) -> dict[str, Any]:
    # About as strong as is best if the context explains a quarter of the variance.
    features = log.features
    squares = np.square(features.data if log.is_sparse else features, dtype=np.float64)
    alpha = 3 * squares.sum() / features.shape[0] + 1
    models = {"numbers": Ridge(alpha, solver="lsqr")}
    width = len(views.recipe.get("bins", ()))
    if len(log) >= _FEWEST_BOOSTED_ROWS and 0 < width <= _MOST_BOOSTED_COLUMNS:
        models["bins"] = HistGradientBoostingRegressor(
            learning_rate=0.2,
            max_leaf_nodes=8,
            min_samples_leaf=40,
            early_stopping=True,
            n_iter_no_change=5,
            random_state=seed,
        )
    return models


def _factors(predictions: Array, losses: Array, weights: Array) -> Array:
    roots = np.sqrt(weights)
    centred = roots * (losses - np.average(losses, weights=weights))
    factors, norm = nnls(roots[:, None] * predictions, centred)
    n_rows = effective_size(weights.sum(), float(weights @ weights))
    explained = centred @ centred - norm**2
    return factors * (n_rows * explained > _LEAST_EVIDENCE * norm**2)
