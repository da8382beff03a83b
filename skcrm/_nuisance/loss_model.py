"""Cross-fitted models of the loss, for the doubly robust risks."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import has_fit_parameter

from skcrm._base.seeds import seeded_clone
from skcrm._base.typing import Array, Matrix, Seed
from skcrm._data import Candidates, Feedback
from skcrm._nuisance.ridge import LossTable, cross_fit_ridge
from skcrm._optim.block import Block
from skcrm._optim.folds import context_folds, contexts_of
from skcrm._optim.problem import Problem
from skcrm._optim.rows import LocalRows
from skcrm._optim.threads import block_threads
from skcrm._spaces import ActionSpace, Binary, Multilabel, Ragged

__all__ = [
    "LossTable",
    "cross_fit_losses",
    "cross_fit_regressor",
    "cross_fitting_folds",
]

N_FOLDS = 3
# Multilabel actions around which a regressor is made additive.
_N_REFERENCES = 4


def cross_fit_losses(
    X: Any,
    feedback: Feedback,
    space: ActionSpace,
    *,
    regressor: Any = None,
    sample_weight: Array | None = None,
    groups: Any = None,
    random_state: Seed = None,
) -> LossTable:
    """Model each row's losses from the other folds, by default with a ridge."""
    rng = check_random_state(random_state)
    stacked = X.features if isinstance(X, Candidates) else X
    features = check_array(
        stacked,
        accept_sparse="csr",
        dtype=[np.float64, np.float32],
        ensure_all_finite=regressor is None,
        input_name="X",
    )
    X = X.with_features(features) if isinstance(X, Candidates) else features
    block = Block.of(X, feedback, space, sample_weight)
    folds = cross_fitting_folds(block, groups, rng)
    if regressor is not None:
        return cross_fit_regressor(regressor, block, folds, rng)
    with block_threads():
        problem = Problem(LocalRows(block), space)
        losses = problem.losses
        baseline, effects = cross_fit_ridge(problem, folds).table
    return LossTable(losses.restore(baseline), losses.scale * effects)


def cross_fit_regressor(
    regressor: Any, block: Block, folds: Array, rng: np.random.RandomState
) -> LossTable:
    """Tabulate clones of a regressor of the loss on ``[features, indicators]``.

    It is asked about every action, except that multilabel actions are too many. For
    those, the table is the mean of its first-order expansions around a few actions
    drawn from the training folds. The table, not the regressor, then is the loss
    model, so its expectation is exact and the doubly robust risk stays unbiased.
    """
    baseline = np.empty(len(block))
    effects = np.empty((block.features.shape[0], block.space.n_columns))
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        train = block.take(np.flatnonzero(folds != fold))
        table = _tabulate(
            _fit(seeded_clone(regressor, rng), train), block.take(rows), train, rng
        )
        baseline[rows], effects[block.space.take(rows)[1]] = table
    return LossTable(baseline, effects)


def cross_fitting_folds(block: Block, groups: Any, rng: np.random.RandomState) -> Array:
    """Return the fold of each row."""
    if len(block) < 2:
        raise ValueError(
            "A loss model is fitted to some rows and applied to others, which 1 sample "
            "does not allow. Log more rows."
        )
    return context_folds(contexts_of(block), N_FOLDS, groups=groups, random_state=rng)


def _fit(regressor: Any, train: Block) -> Any:
    indicators = train.space.indicators(train.codes)
    if isinstance(train.space, Ragged):
        inputs = train.features[indicators[:, 0]]
    else:
        inputs = _beside(train.features, indicators)
    if np.ptp(train.mass) == 0:
        return regressor.fit(inputs, train.losses)
    last, prefix = regressor, ""
    while isinstance(last, Pipeline):
        name, last = last.steps[-1]
        prefix += f"{name}__"
    if not has_fit_parameter(last, "sample_weight"):
        raise ValueError(
            f"The rows are weighted, but loss_model={regressor!r} takes no "
            "sample_weight. Use a regressor that does."
        )
    with config_context(enable_metadata_routing=False):
        weights = {f"{prefix}sample_weight": train.mass}
        return regressor.fit(inputs, train.losses, **weights)


def _tabulate(
    model: Any, test: Block, train: Block, rng: np.random.RandomState
) -> LossTable:
    space, no_baseline = test.space, np.zeros(len(test))
    if isinstance(space, Ragged):
        return LossTable(no_baseline, model.predict(test.features)[:, None])

    def predict(indicators: Array) -> Array:
        shape = (len(test), space.n_columns)
        return model.predict(_beside(test.features, np.broadcast_to(indicators, shape)))

    units = np.eye(space.n_columns, dtype=bool)
    if not isinstance(space, Multilabel):
        return LossTable(
            no_baseline, np.column_stack([predict(unit) for unit in units])
        )
    n_references = 1 if isinstance(space, Binary) else _N_REFERENCES
    baseline, effects = no_baseline, np.zeros((len(test), space.n_columns))
    for _ in range(n_references):
        reference = space.indicators(
            train.codes[rng.randint(len(train), size=len(test))]
        )
        centre = predict(reference)
        flipped = np.column_stack([predict(reference ^ unit) for unit in units])
        slopes = np.where(reference, -1, 1) * (flipped - centre[:, None])
        baseline += (centre - space.row_sums(reference * slopes)) / n_references
        effects += slopes / n_references
    return LossTable(baseline, effects)


def _beside(features: Matrix, indicators: Array) -> Matrix:
    indicators = indicators.astype(features.dtype)
    if sparse.issparse(features):
        return sparse.hstack([features, sparse.csr_array(indicators)], format="csr")
    return np.hstack([features, indicators])
