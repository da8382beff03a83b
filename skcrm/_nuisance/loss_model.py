"""Cross-fitted models of the loss, for the doubly robust risks."""

from dataclasses import dataclass
from functools import singledispatch
from typing import Any, Protocol

import numpy as np
from sklearn import config_context
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import has_fit_parameter

from skcrm._base.seeds import seeded_clone
from skcrm._base.threads import block_threads
from skcrm._base.typing import Array, Matrix, Seed
from skcrm._data import Feedback
from skcrm._data.blocks import LocalBlocks
from skcrm._data.candidates import features_of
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
    """Clones of a user's regressor, on the space's `regressor_inputs`."""

    regressor: Any
    rng: np.random.RandomState

    def cross_fit(self, log: Block, folds: Array) -> LossTable:
        baseline = np.empty(len(log))
        effects = np.empty((log.features.shape[0], log.space.n_columns))
        for fold in np.unique(folds):
            rows = np.flatnonzero(folds == fold)
            train = log.take(np.flatnonzero(folds != fold))
            table = self._tabulate(train, log.take(rows))
            baseline[rows], effects[log.space.take(rows)[1]] = table
        return LossTable(baseline, effects)

    def _tabulate(self, train: Block, test: Block) -> LossTable:
        space, rng = train.space, self.rng
        inputs = space.regressor_inputs(train.features, space.indicators(train.codes))
        model = seeded_clone(self.regressor, rng)
        model = fit_weighted(model, inputs, train.losses, train.mass)
        return test.space.tabulate(
            model.predict,
            test.features,
            lambda: train.codes[rng.randint(len(train), size=len(test))],
        )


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
    """Model each row's losses from the other folds, given numeric contexts."""
    rng = check_random_state(random_state)
    features = check_array(
        features_of(X),
        accept_sparse="csr",
        dtype=[np.float64, np.float32],
        ensure_all_finite=regressor is None,
        input_name="X",
    )
    log = Block.of(features, feedback, space, sample_weight)
    folds = cross_fitting_folds(log, groups, rng)
    return make_loss_model(space, regressor, rng).cross_fit(log, folds)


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
