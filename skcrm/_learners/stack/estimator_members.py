"""Members around scikit-learn estimators, be they built in or the user's."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from skcrm._base.typing import Array, Matrix
from skcrm._base.wrappers import unwrap
from skcrm._data import Feedback
from skcrm._data.candidates import with_features
from skcrm._learners.stack.prediction import Fitted, as_matrix
from skcrm._learners.stack.targets import (
    CrossFit,
    Member,
    Splits,
    Targets,
    held_out_table,
)
from skcrm._nuisance.loss_model import fit_weighted

#: With more actions than this, one model serves them all.
MOST_SEPARATE_ACTIONS = 32
_FEWEST_ROWS_PER_MODEL = 10
_N_REFERENCES = 4


class Refitted(Member):
    """A member that is fitted anew to any rows that it is given."""

    @abstractmethod
    def fit(self, targets: Targets, *, is_final: bool) -> Fitted:
        """Fit to these rows. A fit that serves only one split may save effort."""

    def cross_fit(self, targets: Targets, splits: Splits) -> CrossFit:
        fits = (self.fit(targets.take(train), is_final=False) for train, _ in splits)
        return CrossFit(held_out_table(fits, targets, splits))


@dataclass
class Wrapped(Refitted):
    """A member around an estimator. On the table, that is a pipeline."""

    estimator: Any
    view: str

    def fit(self, targets: Targets, *, is_final: bool) -> Fitted:
        estimator, inputs, transformer = self.estimator, targets.views[self.view], None
        if self.view == "table":
            # Fitted once for all actions, it knows the categories of them all.
            transformer, y = clone(estimator[0]), targets.log.losses
            y = None if y is None else targets.space.per_entry(y)[:, 0]
            inputs = as_matrix(transformer.fit_transform(inputs, y))
            estimator = estimator[1:]
        fitted = self._fit(estimator, inputs, targets)
        return fitted | {"view": self.view, "transformer": transformer}

    @abstractmethod
    def _fit(self, estimator: Any, inputs: Matrix, targets: Targets) -> Fitted: ...


class LossRegressor(Wrapped):
    """A regressor of the residuals, or a classifier of a loss that has two values."""

    def _fit(self, estimator: Any, inputs: Matrix, targets: Targets) -> Fitted:
        log, space, weights = targets.log, targets.space, targets.weights
        # Of two standardised values, the higher one is positive.
        y = 1 * (log.losses > 0) if is_classifier(estimator) else targets.residuals
        if not has_separate_models(space):
            joint = space.regressor_inputs(inputs, space.indicators(log.codes))
            spaced = np.linspace(0, len(log) - 1, _N_REFERENCES).astype(int)
            model = _fit_model(estimator, joint, y, weights)
            return {"form": "joint", "model": model, "references": log.codes[spaced]}
        positions = targets.listed_actions()
        counts = np.bincount(positions)
        fewest = np.clip(counts.max() / 10, 1, _FEWEST_ROWS_PER_MODEL)
        actions = np.flatnonzero(counts >= fewest)
        models = [
            _fit_model(
                self._sized(estimator, len(rows)), inputs[rows], y[rows], weights[rows]
            )
            for rows in (np.flatnonzero(positions == action) for action in actions)
        ]
        return {"form": "per_action", "models": models, "actions": actions}

    def _sized(self, estimator: Any, n_rows: int) -> Any:
        """Return the estimator for an action that has this many rows."""
        return estimator


@dataclass
class GainClassifier(Wrapped):
    """A classifier of the logged actions, weighted by their gains."""

    seed: int

    def _fit(self, estimator: Any, inputs: Matrix, targets: Targets) -> Fitted:
        rows, weights = gaining_rows(targets)
        if not has_fit_parameter(unwrap(estimator)[1], "sample_weight"):
            rng = np.random.default_rng(self.seed)
            rows = rng.choice(rows, len(rows), p=weights / weights.sum())
            weights = np.ones(len(rows))
        space, entries = targets.space.take(rows)
        inputs = inputs[entries]
        if space.n_listed:
            # XGBoost takes only classes that are numbered without gaps.
            actions, y = np.unique(targets.listed_actions()[rows], return_inverse=True)
            if len(actions) > 1:
                model = _fit_model(estimator, inputs, y, weights)
                return {"form": "classifier", "model": model, "actions": actions}
        weights = space.per_entry(weights)[:, 0]
        columns = 1 * space.indicators(targets.log.codes[rows]).T
        models = [_fit_model(estimator, inputs, y, weights) for y in columns]
        return {"form": "per_column", "models": models, "offset": 0.5}


class LogLearner(Wrapped):
    """One of the package's learners, which gets the log itself."""

    def _fit(self, estimator: Any, inputs: Matrix, targets: Targets) -> Fitted:
        log, space = targets.log, targets.space
        y = space.decode(log.codes)
        if log.losses is not None:
            y = Feedback(y, log.losses, np.exp(log.log_propensities), log.row_weight)
        repeats = np.ones(len(log)) if log.repeats is None else log.repeats
        X = with_features(targets.views.X, inputs)
        model = fit_weighted(clone(estimator), X, y, repeats)
        if not space.n_listed:
            return {"form": "learner", "model": model}
        actions = np.searchsorted(space.classes, model.classes_)
        return {"form": "classifier", "model": model, "actions": actions}


def has_separate_models(space: Any) -> bool:
    """Tell whether each action gets a loss model of its own."""
    return 0 < space.n_listed <= MOST_SEPARATE_ACTIONS


def gaining_rows(targets: Targets) -> tuple[Array, Array]:
    """Return the rows that a policy imitates, and their weights, whose mean is 1."""
    weights = targets.weights * (targets.gains if targets.gains.any() else 1)
    rows = np.flatnonzero(weights)
    return rows, weights[rows] / weights[rows].mean()


def _fit_model(estimator: Any, X: Matrix, y: Array, weights: Array) -> Any:
    """Return a fitted clone, or the target's value if it has only one."""
    if np.ptp(y) == 0:
        return float(y[0])
    return fit_weighted(clone(estimator), X, y, weights)
