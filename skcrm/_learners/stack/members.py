"""The members of a stack: the user's, or those that suit the shape of the log."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import has_fit_parameter

from skcrm._base.seeds import seeded_clone
from skcrm._data.encoding.encoder import TableEncoder
from skcrm._learners.stack.estimator_members import (
    MOST_SEPARATE_ACTIONS,
    GainClassifier,
    LogLearner,
    LossRegressor,
    has_separate_models,
)
from skcrm._learners.stack.linear_members import AdditiveRidge, LoggerCopy, Logistic
from skcrm._learners.stack.targets import Member, Targets
from skcrm._learners.stack.tree_members import (
    Boosting,
    EffectForest,
    GainForest,
    LossForest,
)

#: The last row of `cv_results_`, which no member may be called.
STACK = "stack"
_FEWEST_BOOSTED_ROWS, _MOST_BOOSTED_COLUMNS = 400, 300
# Beyond this many entries times columns, a forest over all of them takes too long.
_MOST_FOREST_OUTPUTS = 2e7
_FEWEST_FOREST_ROWS = 50


def check_members(name: str, members: Any) -> None:
    """Require "auto", or a list of named estimators of the right kind."""
    if isinstance(members, str) and members == "auto":
        return
    is_pairs = isinstance(members, list | tuple) and all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str)
        for pair in members
    )
    if not is_pairs:
        raise ValueError(
            f"{name} must be 'auto' or a list of (name, estimator), which may be "
            f"empty; got {members!r}."
        )
    for label, estimator in _active(members):
        is_known = hasattr(estimator, "__sklearn_tags__") and not isinstance(
            estimator, type
        )
        if name == "policies":
            is_right, kind = is_known and is_classifier(estimator), "a classifier"
        else:
            is_model = is_known and (
                is_regressor(estimator) or is_classifier(estimator)
            )
            is_right = is_model and not _learns_from_logs(estimator)
            kind = "a regressor or a classifier of the loss"
        if not is_right:
            raise ValueError(
                f"{label!r} in {name} must be {kind}; got {estimator!r}. Regressors "
                "belong in loss_models, and skcrm's learners in policies."
            )


def choose_members(
    loss_models: Any,
    policies: Any,
    targets: Targets,
    logger: LoggerCopy | None,
    seed: int,
) -> dict[str, Member]:
    """Return the members by name. True labels have no `logger` and no loss models."""
    rng = np.random.RandomState(seed)
    pairs: list[tuple[str, Member]] = []
    if logger is not None and not isinstance(loss_models, str):
        pairs += [(n, _loss_model(n, e, targets, rng)) for n, e in _active(loss_models)]
    if not isinstance(policies, str):
        pairs += [(n, _policy(e, rng, seed)) for n, e in _active(policies)]
    names = [name for name, _ in pairs]
    for name in names:
        if names.count(name) > 1 or "__" in name or name == STACK:
            raise ValueError(
                f"A member is called {name!r}. Give each member a name of its own, "
                f"without '__' and other than {STACK!r}."
            )
    built_in: dict[str, Member] = {}
    if logger is not None and isinstance(loss_models, str):
        built_in |= _built_in_loss_models(targets, seed)
    if isinstance(policies, str):
        built_in |= _built_in_policies(targets, logger, seed)
    # A built-in member makes way for a user's name.
    members = {f"auto_{n}" if n in names else n: m for n, m in built_in.items()}
    if not (members or pairs):
        raise ValueError(
            "The stack has no member. Name one in loss_models or policies, or leave "
            "them at 'auto'. On true labels, only the policies are used."
        )
    return members | dict(pairs)


def _built_in_loss_models(targets: Targets, seed: int) -> dict[str, Member]:
    space, recipe, n_rows = targets.space, targets.views.recipe, len(targets.log)
    suits_regressors = _suits_regressors(space)
    members: dict[str, Member] = {"ridge": AdditiveRidge("numbers")}
    if has_separate_models(space):
        members["action_means"] = LossRegressor(DummyRegressor(), "numbers")
    if "kernel" in recipe and suits_regressors:
        # The floor keeps the equations solvable in float32.
        sharp = Ridge(max(0.05, 1e-5 * n_rows))
        members["kernel_ridge"] = LossRegressor(sharp, "kernel")
        members["smooth_kernel_ridge"] = LossRegressor(
            Ridge(40 * sharp.alpha), "kernel"
        )
    elif "kernel" in recipe:
        members["kernel_ridge"] = AdditiveRidge("kernel")
    if _suits_forests(targets):
        members["effect_forest"] = EffectForest(seed)
    if "dense" in recipe and suits_regressors and n_rows >= _FEWEST_FOREST_ROWS:
        members["loss_forest"] = LossForest(seed)
        is_long = n_rows >= _FEWEST_BOOSTED_ROWS * max(space.n_listed, 1)
        if is_long and len(recipe["bins"]) <= _MOST_BOOSTED_COLUMNS:
            members["boosting"] = Boosting(seed)
    return members


def _built_in_policies(
    targets: Targets, logger: LoggerCopy | None, seed: int
) -> dict[str, Member]:
    members: dict[str, Member] = {} if logger is None else {"logger": logger}
    members["logistic"] = Logistic("numbers", 10.0)
    if "kernel" in targets.views.recipe:
        members["kernel_logistic"] = Logistic("kernel", 1.0)
    # A forest that imitates whole label sets learns little about each label.
    if _suits_forests(targets) and _suits_regressors(targets.space):
        members["gain_forest"] = GainForest(seed)
    return members


def _suits_regressors(space: Any) -> bool:
    """Tell whether no single model would have to be asked about many columns."""
    return has_separate_models(space) or space.n_columns == 1


def _suits_forests(targets: Targets) -> bool:
    n_columns, n_entries = targets.space.n_columns, targets.log.features.shape[0]
    return (
        "dense" in targets.views.recipe
        and len(targets.log) >= _FEWEST_FOREST_ROWS
        and n_columns <= MOST_SEPARATE_ACTIONS
        and n_entries * n_columns <= _MOST_FOREST_OUTPUTS
    )


def _loss_model(
    name: str, estimator: Any, targets: Targets, rng: np.random.RandomState
) -> Member:
    if is_classifier(estimator) and (n := len(np.unique(targets.log.losses))) > 2:
        raise ValueError(
            f"The loss model {name!r} is a classifier, which needs a loss with two "
            f"values; this one has {n}. Use a regressor, or move it to policies."
        )
    return LossRegressor(seeded_clone(estimator, rng), _view_for(estimator))


def _policy(estimator: Any, rng: np.random.RandomState, seed: int) -> Member:
    seeded, view = seeded_clone(estimator, rng), _view_for(estimator)
    if _learns_from_logs(estimator):
        return LogLearner(seeded, view)
    return GainClassifier(seeded, view, seed)


def _view_for(estimator: Any) -> str:
    readers = ColumnTransformer | FunctionTransformer | TableEncoder
    reads_tables = isinstance(estimator, Pipeline) and isinstance(estimator[0], readers)
    return "table" if reads_tables else "given"


def _learns_from_logs(estimator: Any) -> bool:
    parts = [estimator, *estimator.get_params().values()]
    return any(
        hasattr(p, "fit") and has_fit_parameter(p, "propensities") for p in parts
    )


def _active(members: Any) -> list[tuple[str, Any]]:
    return [(n, e) for n, e in members if not (isinstance(e, str) and e == "drop")]
