"""Cross-fitted models of the loss, for the doubly robust risks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any, Protocol

import numpy as np
from sklearn import config_context
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import has_fit_parameter

from skcrm._base.seeds import seeded_clone
from skcrm._base.threads import block_threads
from skcrm._base.typing import Array, Matrix, Seed
from skcrm._data import Feedback
from skcrm._data.blocks import LocalBlocks
from skcrm._data.candidates import features_of
from skcrm._data.encoding.encoder import as_numbers
from skcrm._data.folds import splits_of
from skcrm._data.indexing import take_rows
from skcrm._nuisance.ridge import cross_fit_ridge
from skcrm._optim.block import Block
from skcrm._optim.problem import Problem
from skcrm._spaces import ActionSpace, DiscreteSpace, LossTable

N_FOLDS = 3


class LossModel(Protocol):
    """A way to model the loss of every action, without looking at the row's own."""

    def cross_fit(self, log: Block, folds: Array) -> Any:
        """Return modelled losses for `Distribution.expect`, each fold's from the rest.

        Those of the logged actions are their expectation under a `point_mass`.
        """


@singledispatch
def make_loss_model(
    space: ActionSpace, regressor: Any, rng: np.random.RandomState
) -> LossModel:
    """Return a model around `regressor`, or for None the built-in one.

    A kind of action that has loss models registers its own.
    """
    raise ValueError(
        f"There is no loss model for {space.feedback_class.__name__}. Use a method "
        "that needs none, such as 'snips'."
    )


@make_loss_model.register
def _(space: DiscreteSpace, regressor: Any, rng: np.random.RandomState) -> LossModel:
    return RidgeModel() if regressor is None else RegressorModel(regressor, rng)


class RidgeModel:
    """The built-in ridge regression, which is additive over the action's parts."""

    def cross_fit(self, log: Block, folds: Array) -> LossTable:
        with block_threads():
            problem = Problem(LocalBlocks(log), log.space)
            losses = problem.losses
            baseline, effects = cross_fit_ridge(problem, folds).table
        return LossTable(losses.restore(baseline), losses.scale * effects)


@dataclass
class RegressorModel:
    """Clones of a user's regressor or classifier, on the space's `regressor_inputs`.

    A pipeline that begins by picking columns by name gets `frame`, the features as the
    user gave them. The action's indicators then join what its first step gives.
    """

    regressor: Any
    rng: np.random.RandomState
    frame: Any = None

    def cross_fit(self, log: Block, folds: Array) -> LossTable:
        baseline = np.empty(len(log))
        effects = np.empty((log.features.shape[0], log.space.n_columns))
        for rows, *fold in self.prepare_folds(log, folds):
            baseline[rows], effects[log.space.take(rows)[1]] = self._tabulate(*fold)
        return LossTable(baseline, effects)

    def prepare_folds(self, log: Block, folds: Array) -> Iterator[tuple[Any, ...]]:
        """Yield each fold's rows, an unfitted model, and its training and test rows."""
        for train, test in splits_of(folds):
            model, encoded = seeded_clone(self.regressor, self.rng), log
            if picks_by_name(model) and hasattr(self.frame, "columns"):
                model, encoded = model[1:], self._encode(model[0], log, train)
            yield test, model, encoded.take(train), encoded.take(test)

    def _encode(self, step: Any, log: Block, train: Array) -> Block:
        space, entries = log.space.take(train)
        losses = space.per_entry(log.losses[train])[:, 0]
        step.fit(take_rows(self.frame, entries), losses)
        features = step.transform(self.frame)
        return replace(log, features=_check_features(features, finite=False))

    def _tabulate(self, model: Any, train: Block, test: Block) -> LossTable:
        space, rng = train.space, self.rng
        inputs = space.regressor_inputs(train.features, space.indicators(train.codes))
        return test.space.tabulate(
            fit_loss_predictor(model, inputs, train.losses, train.mass),
            test.features,
            lambda: train.codes[rng.randint(len(train), size=len(test))],
        )


def picks_by_name(model: Any) -> bool:
    """Tell whether a pipeline's first step needs a frame."""
    first = model[0] if isinstance(model, Pipeline) else None
    return isinstance(first, ColumnTransformer) and any(
        callable(columns)
        or np.asarray(getattr(columns, "start", columns)).dtype.kind in "OU"
        for _, _, columns in first.transformers
    )


def fit_loss_predictor(
    model: Any, X: Matrix, losses: Array, weights: Array
) -> Callable[[Matrix], Array]:
    """Fit a model of the loss, and return a function from inputs to expected losses.

    A classifier takes each value of the loss for a class.
    """
    if not (hasattr(model, "__sklearn_tags__") and is_classifier(model)):
        return fit_weighted(model, X, losses, weights).predict
    values, classes = np.unique(losses, return_inverse=True)
    if not hasattr(model, "predict_proba") or (len(values) > 2 and (values % 1).any()):
        raise ValueError(
            "loss_model must be a scikit-learn regressor, or a classifier with "
            "predict_proba if the losses are two values or whole numbers; got "
            f"{model!r} for {len(values)} different losses."
        )
    if len(values) == 1:
        return lambda inputs: np.full(inputs.shape[0], values[0])
    model = fit_weighted(model, X, classes, weights)
    return lambda inputs: model.predict_proba(inputs) @ values


def cross_fit_losses(
    X: Any,
    feedback: Feedback,
    space: ActionSpace,
    *,
    regressor: Any = None,
    sample_weight: Array | None = None,
    groups: Any = None,
    random_state: Seed = None,
) -> Any:
    """Model each row's losses from the other folds. `X` may be a frame."""
    rng = check_random_state(random_state)
    features = _check_features(features_of(as_numbers(X)), finite=regressor is None)
    log = Block.of(features, feedback, space, sample_weight)
    folds = cross_fitting_folds(log, groups, rng)
    model = make_loss_model(space, regressor, rng)
    if isinstance(model, RegressorModel):
        model.frame = features_of(X)
    return model.cross_fit(log, folds)


def _check_features(features: Any, *, finite: bool) -> Matrix:
    dtypes = [np.float64, np.float32]
    return check_array(
        features, "csr", dtype=dtypes, ensure_all_finite=finite, input_name="X"
    )


def cross_fitting_folds(log: Block, groups: Any, rng: np.random.RandomState) -> Array:
    """Return the fold of each row."""
    if len(log) < 2:
        raise ValueError(
            "A loss model is fitted to some rows and applied to others, which 1 sample "
            "does not allow. Log more rows."
        )
    return log.folds(N_FOLDS, groups, rng)


def fit_weighted(model: Any, X: Matrix, y: Array, weights: Array) -> Any:
    """Fit a user's estimator or pipeline, with the weights unless they are equal."""
    if np.ptp(weights) == 0:
        return model.fit(X, y)
    last, prefix = model, ""
    while isinstance(last, Pipeline):
        name, last = last.steps[-1]
        prefix += f"{name}__"
    if not has_fit_parameter(last, "sample_weight"):
        raise ValueError(
            f"The rows are weighted, but {model!r} takes no sample_weight. Use a model "
            "that does."
        )
    with config_context(enable_metadata_routing=False):
        return model.fit(X, y, **{f"{prefix}sample_weight": weights})
