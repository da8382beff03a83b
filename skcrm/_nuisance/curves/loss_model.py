"""Cross-fitted loss curves, for the doubly robust risks of a continuous action."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skcrm._base.seeds import MAX_SEED
from skcrm._base.typing import Array, Matrix
from skcrm._data.crossing import side_by_side
from skcrm._data.folds import splits_of
from skcrm._nuisance.curves.layout import (
    GRID,
    as_curves,
    fit_layout,
    locate,
    offsets_of,
)
from skcrm._nuisance.curves.regression import Target
from skcrm._nuisance.curves.stages import apply_indices, cross_fit_surface, fit_indices
from skcrm._nuisance.loss_model import (
    LossModel,
    RegressorModel,
    fit_loss_predictor,
    make_loss_model,
)
from skcrm._optim.block import Block
from skcrm._spaces.continuous import Continuous, LossCurves


@make_loss_model.register
def _(space: Continuous, regressor: Any, rng: np.random.RandomState) -> LossModel:
    return (
        CurvedModel(rng) if regressor is None else CurveRegressorModel(regressor, rng)
    )


@dataclass
class CurvedModel:
    """The built-in model: a smooth surface over the action and two linear indices."""

    rng: np.random.RandomState

    def cross_fit(self, log: Block, folds: Array) -> LossCurves:
        layout = fit_layout(log, self.rng.randint(MAX_SEED))
        sites, scale = locate(layout, log.features), log.losses.std() or 1.0
        offsets = offsets_of(layout, sites, log.codes)
        losses, indices = Target(log.losses / scale, log.mass), np.empty((len(log), 2))
        for train, test in splits_of(folds):
            fit = fit_indices(
                sites.take(train), offsets[train], losses.take(train), None
            )
            indices[test] = apply_indices(fit, sites.contexts.take(test), False)
        table = cross_fit_surface(sites, indices, offsets, losses, folds)[1]
        return as_curves(layout, sites, scale * table)


class CurveRegressorModel(RegressorModel):
    """Clones of a user's model, on the features with the action as one more column."""

    def cross_fit(self, log: Block, folds: Array) -> Any:
        low, span = log.codes.min(), np.ptp(log.codes) or log.space.scale
        table = np.empty((len(log), len(GRID)))
        for rows, model, train, test in self.prepare_folds(log, folds):
            inputs = _with_actions(train.features, train.codes)
            predict = fit_loss_predictor(model, inputs, train.losses, train.mass)
            for column, action in enumerate(low + span * GRID):
                table[rows, column] = predict(_with_actions(test.features, action))
        return LossCurves(np.full(len(log), low), span * GRID[1], table)


def _with_actions(features: Matrix, actions: Any) -> Matrix:
    column = np.broadcast_to(actions, features.shape[0])[:, None]
    return side_by_side(features, column)
