"""Fitting and asking a model of the losses, which may be in a pipeline or a search."""

from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from skcrm._base.typing import Array
from skcrm._base.wrappers import unwrap
from skcrm._learners.class_log import ClassLog


def fit_on_log(model: Any, log: ClassLog, limits: dict[str, Any]) -> Any:
    """Fit a model, and pass the learner the groups and `limits` if it takes them."""
    learner, prefix, search_prefix = _find_learner(model)
    if search_prefix is None:
        search_prefix = prefix
    elif any(has_fit_parameter(learner, name) for name in limits):
        # A search scores without the costs, so it would prefer whichever candidate
        # overspends. Only its winner is fitted within the limits, in place.
        fit_on_log(without_search(fit_on_log(model, log, {})), log, limits)
        return model
    if log.repeats is not None and not has_fit_parameter(learner, "sample_weight"):
        raise ValueError(
            f"The rows are weighted, but {learner!r} takes no sample_weight. Use an "
            "estimator that does."
        )
    given = {"sample_weight": log.repeats, "groups": log.groups, **limits}
    options = {
        # A search keeps the groups for its own splits.
        (search_prefix if name == "groups" else prefix) + name: value
        for name, value in given.items()
        if value is not None and has_fit_parameter(learner, name)
    }
    with config_context(enable_metadata_routing=False):
        return model.fit(log.X, log.y, **options)


def without_search(model: Any) -> Any:
    """Return a fitted model with any search replaced by what it found."""
    if isinstance(model, Pipeline):
        *steps, (name, last) = model.steps
        return Pipeline([*steps, (name, without_search(last))])
    if hasattr(model, "best_estimator_"):
        return without_search(model.best_estimator_)
    return model


def modelled_losses(model: Any, X: Any, classes: Array) -> Array:
    """Return a column of losses for each of `classes`."""
    transformers, learner = unwrap(model)
    for transformer in transformers:
        X = transformer.transform(X)
    losses = np.asarray(learner.predict_loss(X), dtype=np.float64)
    known = np.asarray(getattr(learner, "classes_", classes)).tolist()
    if losses.shape[1:] != (len(known),) or not np.isfinite(losses).all():
        raise ValueError(
            f"{type(learner).__name__}.predict_loss must give a finite loss for each "
            f"of the {len(known)} actions; got the shape {losses.shape}, or NaN."
        )
    # A fold may lack a rare action. It gets the row's worst loss, so it is not bought.
    losses = np.column_stack([losses, losses.max(axis=1)])
    return losses[:, [known.index(a) if a in known else -1 for a in classes.tolist()]]


def _find_learner(model: Any) -> tuple[Any, str, str | None]:
    """Return the learner, the prefix of its arguments, and that of the first search."""
    prefix, search_prefixes = "", []
    while isinstance(model, Pipeline) or not hasattr(model, "predict_loss"):
        if isinstance(model, Pipeline):
            name, model = model.steps[-1]
            prefix += f"{name}__"
        elif hasattr(model, "refit") and hasattr(model, "estimator"):
            search_prefixes.append(prefix)
            model = model.estimator
        else:
            raise ValueError(
                "estimator must have predict_loss, as StackedPOEMClassifier and "
                f"PolicyTreeClassifier do; got {type(model).__name__}."
            )
    return model, prefix, next(iter(search_prefixes), None)
