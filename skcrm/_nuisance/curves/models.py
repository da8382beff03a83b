"""The curved, flexible and hurdle models, and the blend of them that fits best."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np
from scipy.optimize import nnls

from skcrm._base.typing import Array
from skcrm._data.folds import Splits
from skcrm._nuisance.curves.layout import Sites
from skcrm._nuisance.curves.regression import Target
from skcrm._nuisance.curves.stages import (
    Indices,
    Surface,
    apply_indices,
    apply_surface,
    cross_fit_surface,
    fit_indices,
)

#: Each model is a product of surfaces, named by their target and whether it may bend.
MODELS = {
    "curved": [("loss", False)],
    "flexible": [("loss", True)],
    "hurdle": [("event", False), ("size", False)],
    "flexible hurdle": [("event", True), ("size", True)],
}
# A hurdle is tried if one loss fills this share of the log, and so many rows differ.
_USUAL_SHARE = 0.25
_FEWEST_EVENTS = 30


class Models(TypedDict):
    """Fitted models of the loss, less its `usual` value and divided by its `scale`."""

    usual: float
    scale: float
    #: Each split's first stage. Their mean is served: unlike a refit's, it is on the
    #: scale that the surfaces have seen, even where an index is only noise.
    indices: list[dict[str, Indices]]
    surfaces: dict[tuple[str, bool], Surface]


class Folds(NamedTuple):
    """The first stage's splits, and the second's folds of the rows that they test."""

    splits: Splits
    held_out: Array
    folds: Array


def cross_fit_models(
    sites: Sites,
    offsets: Array,
    losses: Target,
    folds: Folds,
    seed: int,
    map_: Callable[..., Iterable] = map,
) -> tuple[Models, dict[str, Array]]:
    """Return the models, and each one's curves for the held-out rows."""
    usual, scale, targets = _targets(losses)

    def first_stage(rows: Array) -> dict[str, Indices]:
        fit = partial(fit_indices, sites.take(rows), offsets[rows], seed=seed)
        return {name: fit(target.take(rows)) for name, target in targets.items()}

    indices = list(map_(first_stage, [train for train, _ in folds.splits]))
    tests = [sites.contexts.take(test) for _, test in folds.splits]
    held_out, rows = sites.take(folds.held_out), folds.held_out

    def second_stage(name: str) -> dict[tuple[str, bool], tuple[Surface, Array]]:
        fits, target = [each[name] for each in indices], targets[name].take(rows)
        linear, bent = (
            np.vstack(list(map(partial(apply_indices, may_bend=b), fits, tests)))
            for b in (False, True)
        )
        fitted = {}
        for may_bend, values in enumerate([linear, bent]):
            if not (may_bend and np.array_equal(linear, bent)):
                fit = cross_fit_surface(
                    held_out, values, offsets[rows], target, folds.folds
                )
            fitted[name, bool(may_bend)] = fit
        return fitted

    parts = {
        k: v for each in map_(second_stage, list(targets)) for k, v in each.items()
    }
    surfaces = {key: surface for key, (surface, _) in parts.items()}
    tables = {
        name: np.prod([parts[key][1] for key in keys], axis=0)
        for name, keys in MODELS.items()
        if keys[0] in parts
    }
    return Models(usual=usual, scale=scale, indices=indices, surfaces=surfaces), tables


def apply_models(models: Models, weights: dict[str, float], sites: Sites) -> Array:
    """Return the table of a weighted sum of the models."""

    def surface(name: str, may_bend: bool) -> Array:
        fits = (each[name] for each in models["indices"])
        indices = np.mean([apply_indices(f, sites.contexts, may_bend) for f in fits], 0)
        return apply_surface(models["surfaces"][name, may_bend], sites, indices)

    tables = [
        weight * np.prod([surface(*key) for key in MODELS[name]], axis=0)
        for name, weight in weights.items()
        if weight
    ]
    return np.sum(tables, axis=0)


def blend_weights(fitted: dict[str, Array], losses: Target) -> dict[str, float]:
    """Return the shares of the models whose held-out values best explain the losses."""
    errors = np.column_stack(list(fitted.values())) - losses.values[:, None]
    errors *= np.sqrt(losses.weights / losses.weights.sum())[:, None]
    # With this last equation, the solution is the best one on the simplex, scaled.
    system = np.vstack([errors, np.ones(len(fitted))])
    weights = nnls(system, np.append(np.zeros(len(errors)), 1))[0]
    return dict(zip(fitted, (weights / weights.sum()).tolist(), strict=True))


def _targets(losses: Target) -> tuple[float, float, dict[str, Target]]:
    """Return the most common loss, the losses' spread, and what is to be modelled."""
    values, counts = np.unique(losses.values, return_counts=True)
    usual, scale = values[counts.argmax()], losses.values.std() or 1.0
    excess, is_event = (losses.values - usual) / scale, losses.values != usual
    targets = {"loss": Target(excess, losses.weights)}
    usual_share = np.average(~is_event, weights=losses.weights)
    if usual_share >= _USUAL_SHARE and is_event.sum() >= _FEWEST_EVENTS:
        targets["event"] = Target(is_event * 1.0, losses.weights, is_binary=True)
        targets["size"] = Target(excess, losses.weights * is_event)
    return float(usual), float(scale), targets
