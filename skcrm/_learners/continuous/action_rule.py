"""From a context to the location of the policy's density."""

from typing import TypedDict

import numpy as np

from skcrm._base.typing import Array, Matrix
from skcrm._nuisance.curves.layout import GRID, Layout, Sites, as_curves, locate
from skcrm._nuisance.curves.models import Models, apply_models


class Rule(TypedDict):
    """A linear function of the models' best action and of the features.

    Actions are in units of the logged range. No action leaves `limits`, which is where
    that range and the user's bounds meet, or the logger's window for its context.
    """

    layout: Layout
    models: Models
    weights: dict[str, float]
    #: What is added to a curve at the ends of its window, for the models' error.
    caution: float
    limits: tuple[float, float]
    coef: Array


def choose_actions(rule: Rule, X: Matrix) -> Array:
    """Return each row's action, in the user's units."""
    layout, sites = rule["layout"], locate(rule["layout"], X)
    table = apply_models(rule["models"], rule["weights"], sites)
    best = best_actions(table, sites, rule["caution"], rule["limits"])
    actions = adjust(rule["coef"], best, sites, rule["limits"])
    return layout["low"] + layout["span"] * actions


def modelled_losses(
    rule: Rule, weights: dict[str, float], X: Matrix, actions: Array
) -> Array:
    """Return a blend's loss for each row and action, or NaN where none was logged."""
    layout, models = rule["layout"], rule["models"]
    sites = locate(layout, X)
    table = models["usual"] + models["scale"] * apply_models(models, weights, sites)
    curves = as_curves(layout, sites, table)
    low, high = curves.actions[:, [0]], curves.actions[:, [-1]]
    low, high = (
        np.maximum(low, layout["low"]),
        np.minimum(high, layout["low"] + layout["span"]),
    )
    is_logged = (low - curves.step <= actions) & (actions <= high + curves.step)
    return np.where(is_logged, curves.at(actions), np.nan)


def best_actions(
    table: Array, sites: Sites, caution: float, limits: tuple[float, float]
) -> Array:
    """Return the lowest point of each curve within the limits."""
    table = table + caution * (2 * GRID - 1) ** 2
    actions = sites.starts[:, None] + sites.width * GRID
    gaps = np.abs(actions - np.clip(actions, *limits))
    is_allowed = gaps <= gaps.min(axis=1, keepdims=True) + sites.width * GRID[1]
    lowest = np.where(is_allowed, table, np.inf).argmin(axis=1)
    # Refined by the vertex of a parabola through three points.
    middle = np.clip(lowest, 1, len(GRID) - 2)
    left, centre, right = (table[np.arange(len(table)), middle + i] for i in (-1, 0, 1))
    vertex = middle + (left - right) / (
        2 * np.maximum(left + right - 2 * centre, 1e-12)
    )
    steps = np.clip(vertex, lowest - 0.5, lowest + 0.5)
    return np.clip(sites.actions(np.clip(GRID[1] * steps, 0, 1)), *limits)


def adjustment_features(best: Array, sites: Sites) -> Array:
    """Return what `coef` applies to."""
    return np.column_stack([best, sites.contexts.centred])


def adjust(
    coef: Array, best: Array, sites: Sites, limits: tuple[float, float]
) -> Array:
    """Return the linear function's actions, kept where the log supports them."""
    actions = adjustment_features(best, sites) @ coef[:-1] + coef[-1]
    return np.clip(np.clip(actions, sites.starts, sites.starts + sites.width), *limits)
