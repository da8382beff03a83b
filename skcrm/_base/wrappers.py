"""Finding the estimator inside pipelines and fitted searches."""

from typing import Any

from sklearn.pipeline import Pipeline


def unwrap(estimator: Any) -> tuple[list[Any], Any]:
    """Return the transformers that come before the innermost estimator, and that."""
    if isinstance(estimator, Pipeline):
        steps = (step for _, step in estimator.steps[:-1])
        own = [step for step in steps if step not in (None, "passthrough")]
        inner, last = unwrap(estimator[-1])
        return own + inner, last
    if hasattr(estimator, "best_estimator_"):
        return unwrap(estimator.best_estimator_)
    return [], estimator
