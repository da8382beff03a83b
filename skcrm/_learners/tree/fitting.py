"""From a log to a fitted tree."""

from functools import partial
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data import Feedback
from skcrm._data.encoding.encoder import as_numbers
from skcrm._data.folds import context_folds
from skcrm._learners.class_log import ClassLog
from skcrm._learners.tree import columns, nodes
from skcrm._learners.tree.bins import make_bins
from skcrm._learners.tree.budget import overspends, tree_for_budget
from skcrm._learners.tree.pruning import HELD_OUT_MARGIN, pruned_tree
from skcrm._learners.tree.split_search import Search, Tree
from skcrm._nuisance.loss_model import N_FOLDS, cross_fit_losses

MAX_DEPTH = 10
# What "auto" asks of a leaf's action: this many logged rows, and this share of its own.
_LEAST_ROWS, _LEAST_SHARE = 10, 0.01


def fit_tree(
    log: ClassLog,
    *,
    max_depth: int,
    min_samples_leaf: Any,
    loss_model: Any,
    prune: bool,
    costs: Array,
    budget: float | None,
    rng: np.random.RandomState,
) -> nodes.Node:
    """Return the tree of least doubly robust risk, or the one that suits the budget."""
    positions = columns.usable_columns(log.X)
    kinds, bins, codes = [], [], []
    for column in columns.pick_columns(log.X, positions):
        kinds.append(columns.kind_of(column))
        values = columns.values_of(column, kinds[-1])
        bins.append(make_bins(values))
        codes.append(bins[-1].encode(values).astype(np.uint8))
    masses = log.masses
    is_logged = log.space.indicators(log.space.encode(log.actions))
    scores = _scores(log, is_logged, loss_model, rng) * masses[:, None]
    support = _support(is_logged, log.repeats, min_samples_leaf)
    search = Search(bins, np.array(codes), scores, masses, *support)
    folds = None
    if prune and len(masses) >= N_FOLDS:
        numbers = as_numbers(log.X)
        folds = context_folds(numbers, N_FOLDS, groups=log.groups, random_state=rng)

    def grow(search: Search, margin: float) -> Tree:
        if folds is None:
            return search.best_tree(max_depth)
        return pruned_tree(search, max_depth, folds, log.groups, margin)

    if budget is not None and overspends(search, max_depth, costs, budget):
        # Under a budget, a single leaf is a lottery, which no rule does worse than.
        best = tree_for_budget(
            search, max_depth, costs, budget, partial(grow, margin=0)
        )
    else:
        best = grow(search, HELD_OUT_MARGIN)
    tree = _describe(search, best, np.arange(len(masses)))
    for split in nodes.splits(tree):
        split.update(kind=kinds[split["column"]], column=positions[split["column"]])
        if split["kind"] == "category":
            columns.add_cells(split, log.X)
    return tree


def _scores(
    log: ClassLog,
    is_logged: Array,
    loss_model: Any,
    rng: np.random.RandomState,
) -> Array:
    """Return an unbiased estimate of every action's loss in every row."""
    if not isinstance(log.y, Feedback):
        return 1.0 - is_logged
    baseline, effects = cross_fit_losses(
        log.X,
        log.y,
        log.space,
        regressor=loss_model,
        sample_weight=log.repeats,
        groups=log.groups,
        random_state=rng,
    )
    # Where an action is never logged, nothing corrects a model that extrapolates.
    modelled = np.clip(
        baseline[:, None] + effects, log.y.losses.min(), log.y.losses.max()
    )
    corrections = (log.y.losses - modelled[is_logged]) / log.y.propensities
    return modelled + is_logged * corrections[:, None]


def _support(
    is_logged: Array, repeats: Array | None, least: Any
) -> tuple[Array, Array]:
    """Return the `support` and `min_support` that `min_samples_leaf` stands for."""
    repeats = np.ones((len(is_logged), 1)) if repeats is None else repeats[:, None]
    if least != "auto":
        return repeats, np.array([least * repeats.sum() if least < 1 else least])
    support = is_logged * repeats
    totals = support.sum(axis=0)
    # In a tiny log, the commonest action may still fill a few leaves.
    return support, np.maximum(
        min(_LEAST_ROWS, totals.max() / 4), _LEAST_SHARE * totals
    )


def _describe(search: Search, tree: Tree, rows: Array) -> nodes.Node:
    """Turn bins into the columns' own values, and add what the rows show."""
    mass = search.masses[rows].sum()
    node: nodes.Node = {"share": float(mass / search.masses.sum())}
    if tree.split is None:
        losses = search.scores[rows].sum(axis=0) / mass
        is_allowed = search.support[rows].sum(axis=0) >= search.min_support
        if is_allowed.any():
            losses = np.where(is_allowed, losses, np.nextafter(losses.max(), np.inf))
        return node | {"action": tree.action, "losses": losses.tolist()}
    column, mask = tree.split
    is_left = mask[search.codes[column, rows]]
    return node | {
        "column": column,
        **search.bins[column].describe(mask),
        "gaps_left": bool(mask[-1]),
        "has_gaps": bool(search.bin_masses(column, rows)[-1]),
        "left": _describe(search, tree.sides[0], rows[is_left]),
        "right": _describe(search, tree.sides[1], rows[~is_left]),
    }
