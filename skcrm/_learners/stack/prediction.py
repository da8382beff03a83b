"""Evaluating a fitted stack, which is plain data around scikit-learn estimators.

A fitted member is a dictionary whose ``"form"`` names a function here and whose
``"view"`` names its input. Each gives a `LossTable`: a policy's stands for minus its
probabilities, so that lower is better for every member. Saved models hold these keys.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble import ExtraTreesRegressor

from skcrm._base.typing import Array, Matrix
from skcrm._data.candidates import with_features
from skcrm._learners.stack.views import Views, to_bins
from skcrm._spaces import LossTable
from skcrm._spaces.policy import ModelPolicy

Fitted: TypeAlias = dict[str, Any]


def policy_scores(stack: Fitted, views: Views) -> Array:
    """Return the scores of the stack's softmax."""
    scores = np.zeros((views["numbers"].shape[0], views.space.n_columns))
    for member in stack["members"].values():
        scores -= member["policy_factor"] * tabulate(member, views).effects
    return scores


def modelled_losses(stack: Fitted, views: Views) -> LossTable:
    """Return the stack's model of the losses, on their logged scale."""
    space, members = views.space, stack["members"].values()
    if "logger" not in stack:
        return space.mistakes(space.probabilities(policy_scores(stack, views)))
    logger = space.probabilities(-tabulate(stack["logger"], views).effects)
    context = baseline_of(stack["baseline"], views)
    return combine(
        [tabulate(member, views) for member in members],
        np.array([member["loss_factors"] for member in members]),
        stack["intercept"] + stack["baseline_factor"] * context,
        space,
        logger,
    )


def combine(
    tables: list[LossTable], factors: Array, offset: Array, space: Any, logger: Array
) -> LossTable:
    """Add up members, given the two factors of each.

    The first scales how a member tells actions apart, and the second its mean under
    the probabilities `logger`.
    """
    baseline, effects = offset.copy(), np.zeros(logger.shape)
    for table, (on_contrast, on_level) in zip(tables, factors, strict=True):
        effects += on_contrast * table.effects
        baseline += on_level * table.expected(space, logger)
    return LossTable(baseline - space.row_sums(logger * effects), effects)


def baseline_of(parts: list[Fitted], views: Views) -> Array:
    """Return the part of the loss that the context explains without the action."""
    total = np.zeros(views.X.shape[0])
    for part in parts:
        inputs = baseline_inputs(part["view"], views)
        total += part["factor"] * (predict(part["model"], inputs) - part["mean"])
    return total


def baseline_inputs(view: str, views: Views) -> Matrix:
    """Return a view with one row for each row of the log."""
    if view == "bins":
        return to_bins(views.space.row_means(views["dense"]), views.recipe["bins"])
    return views.space.row_means(views[view]).astype(views.dtype, copy=False)


def tabulate(member: Fitted, views: Views) -> LossTable:
    """Return what a fitted member says of each row and action."""
    inputs = views[member["view"]]
    if member.get("transformer") is not None:
        inputs = as_matrix(member["transformer"].transform(inputs))
    return _FORMS[member["form"]](member, inputs, views)


def as_matrix(transformed: Any) -> Matrix:
    """Return a transformer's output in a form whose rows can be picked."""
    if hasattr(transformed, "tocsr"):
        return transformed.tocsr()
    return np.asarray(transformed)


def predict(model: Any, inputs: Matrix) -> Array:
    """Return a regressor's prediction, or a classifier's chance of its class 1."""
    if isinstance(model, float):
        return np.full(inputs.shape[0], model)
    if type(model) is ExtraTreesRegressor and _suits_trees(inputs):
        # The forest's own method spends far longer on each tree than one row needs.
        total = sum(tree.tree_.predict(inputs) for tree in model.estimators_)
        means = np.reshape(total, (len(inputs), -1)) / len(model.estimators_)
        return means[:, 0] if model.n_outputs_ == 1 else means
    if is_classifier(model):
        return _chances(model, inputs)[:, 1]
    return np.ravel(model.predict(inputs))


def _suits_trees(inputs: Matrix) -> bool:
    return isinstance(inputs, np.ndarray) and inputs.dtype == np.float32


def _chances(classifier: Any, inputs: Matrix) -> Array:
    if hasattr(classifier, "predict_proba"):
        return classifier.predict_proba(inputs)
    predicted = np.reshape(classifier.predict(inputs), (-1, 1))
    return 1.0 * (predicted == classifier.classes_)


def from_effects(effects: Array, views: Views) -> LossTable:
    """Return the table of a member that only ranks the actions."""
    return LossTable(np.zeros(views.X.shape[0]), effects)


def _linear_scores(member: Fitted, inputs: Matrix, views: Views) -> Array:
    coef = member["coef"].astype(views.dtype, copy=False)
    return (inputs @ coef[:-1] + coef[-1]).astype(np.float64)


def _ridge(member: Fitted, inputs: Matrix, views: Views) -> LossTable:
    scores = _linear_scores(member, inputs, views)
    return LossTable(views.space.row_means(scores[:, :1])[:, 0], scores[:, 1:])


def _logits(member: Fitted, inputs: Matrix, views: Views) -> LossTable:
    return from_effects(-_linear_scores(member, inputs, views), views)


def _softmax(member: Fitted, inputs: Matrix, views: Views) -> LossTable:
    scores = _linear_scores(member, inputs, views)
    return from_effects(0.5 - views.space.probabilities(scores), views)


def _per_action(member: Fitted, inputs: Matrix, views: Views) -> LossTable:
    known = np.column_stack([predict(model, inputs) for model in member["models"]])
    # An action with too few rows for a model counts as the worst of the others.
    losses = np.tile(known.max(axis=1, keepdims=True), views.space.n_listed)
    losses[:, member["actions"]] = known
    return views.space.from_listed(losses.astype(np.float64))


def _joint(member: Fitted, inputs: Matrix, views: Views) -> LossTable:
    references = iter(member["references"])

    def draw_codes() -> Array:
        return np.repeat([next(references)], views.X.shape[0], axis=0)

    return views.space.tabulate(partial(predict, member["model"]), inputs, draw_codes)


def _per_column(member: Fitted, inputs: Matrix, views: Views) -> LossTable:
    inputs = inputs[:, member["features"]] if "features" in member else inputs
    outputs = np.column_stack([predict(model, inputs) for model in member["models"]])
    return from_effects(member["offset"] - outputs, views)


def _classifier(member: Fitted, inputs: Matrix, views: Views) -> LossTable:
    chances = np.zeros((inputs.shape[0], views.space.n_listed))
    chances[:, member["actions"]] = _chances(member["model"], inputs)
    return views.space.from_listed(-chances)


def _learner(member: Fitted, inputs: Matrix, views: Views) -> LossTable:
    policy = ModelPolicy(member["model"]).distribution(with_features(views.X, inputs))
    return from_effects(0.5 - policy.probabilities, views)  # type: ignore[attr-defined]


_FORMS: dict[str, Callable[[Fitted, Matrix, Views], LossTable]] = {
    "ridge": _ridge,
    "logits": _logits,
    "softmax": _softmax,
    "per_action": _per_action,
    "joint": _joint,
    "per_column": _per_column,
    "classifier": _classifier,
    "learner": _learner,
}
