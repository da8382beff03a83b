"""Saved models: plain pipelines, with the recipe of their log as plain data."""

import hashlib
import json
from pathlib import Path
from typing import Any

import joblib
from sklearn.pipeline import Pipeline

from skcrm._base.files import atomic_path
from skcrm._data import Feedback

MODEL_HELP = "a model from skcrm learn; loading runs code, so use only one you trust"


def save_model(
    model: Pipeline, recipe: dict[str, Any], feedback: Feedback, path: Path
) -> None:
    """Write a fitted pipeline, which remembers its log and how that was read."""
    model.skcrm_log_ = recipe | {"n_rows": len(feedback), "digest": _digest(feedback)}
    with atomic_path(path) as scratch:
        # Hashed features leave most coefficients at 0.
        joblib.dump(model, scratch, compress=3)


def load_model(path: Path) -> tuple[Pipeline, dict[str, Any]]:
    """Return a saved pipeline, and the recipe of its log."""
    with open(path, "rb") as file:
        try:
            model = joblib.load(file)
        except Exception as error:  # Unpickling another file can raise anything.
            raise ValueError(
                f"{path} cannot be loaded as a model ({type(error).__name__}: {error})."
                " Name the file that skcrm learn wrote first, and then the log."
            ) from error
    if not isinstance(getattr(model, "skcrm_log_", None), dict):
        raise ValueError(
            f"{path} was not written by skcrm learn, so it does not say how to read a "
            "log. Use it from Python, with skcrm.io."
        )
    return model, model.skcrm_log_


def begins_with_own_log(feedback: Feedback, recipe: dict[str, Any]) -> bool:
    """Tell whether this is the log that a model learned from, perhaps grown since."""
    return _digest(feedback[: recipe["n_rows"]]) == recipe["digest"]


def _digest(feedback: Feedback) -> str:
    columns = feedback.actions, feedback.losses, feedback.propensities
    return hashlib.sha256(
        json.dumps([c.tolist() for c in columns]).encode()
    ).hexdigest()
