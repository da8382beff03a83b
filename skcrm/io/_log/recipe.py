"""Saved models: plain pipelines that remember how their log was read.

The recipe is a plain dictionary, in the attribute `skcrm_log_`. Saved models hold it,
so a key may be added, with a default, but never changed.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from skcrm._base.files import atomic_path
from skcrm._base.typing import Array
from skcrm._data.candidates import features_of
from skcrm._data.indexing import take_rows
from skcrm.io._log.log import Log

Recipe = dict[str, Any]


def attach_recipe(model: Any, log: Log, learned_rows: Array) -> None:
    """Have a model remember its log, and the categories of the rows that it saw."""
    losses, categories = log.feedback.row_losses, log.recipe.get("categories", ())
    seen = features_of(take_rows(log.X, learned_rows)) if categories else {}
    model.skcrm_log_ = log.recipe | {
        "n_rows": len(log.feedback),
        "digest": digest(log.feedback),
        "loss_range": [float(losses.min()), float(losses.max())],
        "known": {name: seen[name].fillna("").unique().tolist() for name in categories},
    }


def has_recipe(model: Any) -> bool:
    """Tell whether a model is from ``skcrm learn``."""
    return isinstance(getattr(model, "skcrm_log_", None), dict)


def recipe_of(model: Any) -> Recipe:
    """Return a model's recipe, with what the model itself tells of its log."""
    if not has_recipe(model):
        raise ValueError(
            "The model was not written by skcrm learn, so it does not say how to read "
            "a log. Use it from Python, with skcrm.io."
        )
    recipe = model.skcrm_log_
    if "known" not in recipe:
        # Version 0.1.0 read durations in their stored unit, and kept the categories
        # only in its encoder.
        recipe = recipe | {"keep_ticks": True, "known": _encoded_categories(model)}
    actions = [a for a in getattr(model, "classes_", ()) if isinstance(a, str)]
    return {"keep_ticks": False, "known_actions": actions} | recipe


def _encoded_categories(model: Any) -> dict[str, list[str]]:
    if not (names := model.skcrm_log_.get("categories")):
        return {}
    seen = model["encoder"].named_transformers_["categories"].categories_
    known = ([v if isinstance(v, str) else "" for v in values] for values in seen)
    return dict(zip(names, known, strict=True))


def save_model(model: Any, path: Path) -> None:
    """Write a model, whole or not at all."""
    with atomic_path(path) as scratch:
        # Hashed features leave most coefficients at 0.
        joblib.dump(model, scratch, compress=3)


def load_model(path: Path) -> Any:
    """Return a saved model."""
    with open(path, "rb") as file:
        try:
            model = joblib.load(file)
        except Exception as error:  # Unpickling another file can raise anything.
            raise ValueError(
                f"{path} cannot be loaded as a model ({type(error).__name__}: {error})."
                " Name the file that skcrm learn wrote first, and then the log."
            ) from error
    if not hasattr(model, "predict"):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a fitted model.")
    return model


def digest(feedback: Any) -> str:
    """Return a fingerprint by which a log is recognised later."""
    columns = feedback.actions, feedback.losses, feedback.propensities
    text = json.dumps([np.asarray(column).tolist() for column in columns])
    return hashlib.sha256(text.encode()).hexdigest()
