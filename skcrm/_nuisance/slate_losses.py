"""Cross-fitted models of the losses of slates, for the doubly robust risks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skcrm._base.seeds import seeded_clone
from skcrm._base.threads import block_threads
from skcrm._base.typing import Array, Matrix
from skcrm._data.blocks import LocalBlocks
from skcrm._data.crossing import side_by_side
from skcrm._data.folds import splits_of
from skcrm._nuisance.loss_model import LossModel, fit_weighted, make_loss_model
from skcrm._nuisance.slate_ridge import SlateRidge
from skcrm._optim.block import Block
from skcrm._optim.problem import Problem
from skcrm._spaces.ranking.slates import SlateLosses, Slates


@make_loss_model.register
def _(space: Slates, regressor: Any, rng: np.random.RandomState) -> LossModel:
    return (
        SlateRidgeModel() if regressor is None else SlotRegressorModel(regressor, rng)
    )


class SlateRidgeModel:
    """The built-in ridge regression, which is additive over the slots."""

    def cross_fit(self, log: Block, folds: Array) -> SlateLosses:
        splits = splits_of(folds)
        with block_threads():
            ridge = SlateRidge(Problem(LocalBlocks(log), log.space))
            effects, levels = ridge.held_out(ridge.cross_fit(splits), splits)
        logged = effects[log.space.entries(log.codes)]
        return ridge.errors.tabulate(effects, logged, levels, log.mass)


@dataclass
class SlotRegressorModel:
    """Clones of a user's regressor, on a candidate's features and its slot's number."""

    regressor: Any
    rng: np.random.RandomState

    def cross_fit(self, log: Block, folds: Array) -> SlateLosses:
        space: Slates = log.space
        effects = np.empty((log.features.shape[0], space.n_slots))
        for fold in np.unique(folds):
            model = self._fit(log, folds != fold)
            entries = space.take(np.flatnonzero(folds == fold))[1]
            features = log.features[entries]
            for slot in range(space.n_slots):
                effects[entries, slot] = model.predict(_with_slots(features, slot))
        return SlateLosses(np.zeros(space.is_filled.shape), effects)

    def _fit(self, log: Block, is_training: Array) -> Any:
        is_filled = log.space.is_filled
        rows, slots = np.nonzero(is_filled & is_training[:, None])
        if log.losses.shape == is_filled.shape:
            targets = log.losses[rows, slots]
        else:
            # A slot answers for the slate's loss, less the others' average share.
            lengths = is_filled.sum(axis=1)
            mass = log.mass * is_training
            share = mass @ log.losses / (mass @ lengths)
            targets = (log.losses - (lengths - 1) * share)[rows]
        features = log.features[log.space.entries(log.codes)[rows, slots]]
        model = seeded_clone(self.regressor, self.rng)
        return fit_weighted(
            model, _with_slots(features, slots), targets, log.mass[rows]
        )


def _with_slots(features: Matrix, slots: Array | int) -> Matrix:
    column = np.broadcast_to(slots, features.shape[0])[:, None].astype(features.dtype)
    return side_by_side(features, column)
