"""The built-in forests and boosting, whose time and size are bounded."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor

from skcrm._base.typing import Array
from skcrm._learners.stack.estimator_members import (
    LossRegressor,
    Refitted,
    gaining_rows,
)
from skcrm._learners.stack.prediction import Fitted
from skcrm._learners.stack.targets import Targets, inverse_propensities

# A split's forest only decides a weight, for which fewer trees will do.
_SPLIT_TREES, _FINAL_TREES = 15, 40
_FEWEST_ROWS_PER_TREE, _MOST_ROWS_PER_TREE = 500, 30_000
_MOST_BYTES = 25e6
# What scikit-learn stores for a node, and for each of its outputs.
_NODE_BYTES, _OUTPUT_BYTES = 64, 8


@dataclass
class _Trees(Refitted):
    seed: int
    view = "dense"

    def _forest(
        self, shape: tuple[int, ...], is_final: bool, leaf: float, **settings: Any
    ) -> ExtraTreesRegressor:
        """Return extra trees that stay within `_MOST_BYTES` on such targets."""
        n_rows, n_outputs = shape
        share = min(1.0, _MOST_ROWS_PER_TREE / n_rows)
        # A tree has fewer than twice as many nodes as leaves.
        size = 2 * share * n_rows * (_NODE_BYTES + _OUTPUT_BYTES * n_outputs)
        return ExtraTreesRegressor(
            _FINAL_TREES if is_final else _SPLIT_TREES,
            min_samples_leaf=int(np.ceil(max(leaf, _FINAL_TREES * size / _MOST_BYTES))),
            bootstrap=share < 1,
            max_samples=share if share < 1 else None,
            random_state=self.seed,
            **settings,
        )


class _SamplingRegressor(LossRegressor):
    def _sized(self, estimator: Any, n_rows: int) -> Any:
        if not estimator.bootstrap:
            return estimator
        # The share that suits a long log would leave a rare action with no rows.
        share = np.clip(_FEWEST_ROWS_PER_TREE / n_rows, estimator.max_samples, 1.0)
        return clone(estimator).set_params(max_samples=float(share))


class LossForest(_Trees):
    """Deep trees of each action's loss, which do best on exact feedback."""

    def fit(self, targets: Targets, *, is_final: bool) -> Fitted:
        width = targets.log.features.shape[1]
        width = min(width, len(targets.views.recipe["bins"]))
        tried = int(min(width, np.clip(width / 3, 10, 33)))
        forest = self._forest((len(targets.log), 1), is_final, 1, max_features=tried)
        return _SamplingRegressor(forest, self.view).fit(targets, is_final=is_final)


class GainForest(_Trees):
    """Deep trees of the actions that did well, which do best on clicks."""

    def fit(self, targets: Targets, *, is_final: bool) -> Fitted:
        rows, weights = gaining_rows(targets)
        space, entries = targets.space.take(rows)
        y = space.indicators(targets.log.codes[rows])
        forest = self._forest(y.shape, is_final, 1, max_features="sqrt")
        X, weights = targets.views[self.view][entries], space.per_entry(weights)[:, 0]
        forest.fit(X, _outputs(y), sample_weight=weights)
        return {
            "form": "per_column",
            "view": self.view,
            "models": [forest],
            "offset": 0.5,
        }


class EffectForest(_Trees):
    """Shallow trees of all actions' advantages, on the features that move those.

    A first, small forest finds the features. This does best on noisy trials.
    """

    def fit(self, targets: Targets, *, is_final: bool) -> Fitted:
        X, y = targets.views[self.view], _advantages(targets)
        weights = targets.space.per_entry(targets.weights)[:, 0]
        leaf = np.sqrt(min(len(y), _MOST_ROWS_PER_TREE)) / 4
        scout = self._forest(y.shape, False, 2 * leaf, max_features=min(X.shape[1], 30))
        importances = scout.fit(X, _outputs(y), weights).feature_importances_
        features = np.flatnonzero(
            importances >= min(importances.mean(), importances.max())
        )
        forest = self._forest(
            y.shape, is_final, leaf, max_features=min(len(features), 10)
        )
        forest.fit(X[:, features], _outputs(y), weights)
        fitted = {"form": "per_column", "view": self.view, "models": [forest]}
        return fitted | {"features": features, "offset": 0.0}


@dataclass
class Boosting(Refitted):
    """Boosted trees of each action's loss, which do best on long logs."""

    seed: int
    view = "bins"

    def fit(self, targets: Targets, *, is_final: bool) -> Fitted:
        rows_per_model = len(targets.log) / max(targets.space.n_listed, 1)
        model = HistGradientBoostingRegressor(
            learning_rate=0.15,
            max_leaf_nodes=int(np.clip(np.sqrt(rows_per_model) / 2, 8, 63)),
            early_stopping=True,
            n_iter_no_change=5,
            random_state=self.seed,
        )
        return LossRegressor(model, self.view).fit(targets, is_final=is_final)


def _advantages(targets: Targets) -> Array:
    """Return entries whose mean is high for the actions whose loss is low."""
    space, inverses = targets.space, inverse_propensities(targets.log)
    weights, residuals = targets.weights * inverses, targets.residuals
    surprises = np.average(residuals, weights=weights) - residuals
    indicators = space.indicators(targets.log.codes)
    shares = np.average(indicators, axis=0, weights=space.per_entry(weights)[:, 0])
    return (indicators - shares) * space.per_entry(surprises * np.sqrt(inverses))


def _outputs(y: Array) -> Array:
    return y[:, 0] if y.shape[1] == 1 else y
