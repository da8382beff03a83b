"""Fitting the candidate policies, and choosing among them on held-out rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.blocks import LocalBlocks
from skcrm._data.folds import Splits, splits_of
from skcrm._learners.continuous.action_rule import (
    Rule,
    adjust,
    adjustment_features,
    best_actions,
)
from skcrm._nuisance.curves.layout import (
    Layout,
    Sites,
    as_curves,
    fit_layout,
    locate,
    offsets_of,
)
from skcrm._nuisance.curves.models import Folds, blend_weights, cross_fit_models
from skcrm._nuisance.curves.regression import Target
from skcrm._optim.block import Block
from skcrm._optim.minimisers import FullBatch
from skcrm._optim.penalties.l2 import L2
from skcrm._optim.problem import Problem
from skcrm._optim.terms.counterfactual import Counterfactual
from skcrm._risks import SNIPS
from skcrm._risks.rows import WeightedRows
from skcrm._spaces.continuous import Continuous, LossCurves
from skcrm.evaluation._selection import Standing, judge_policies

_N_FOLDS = 4
# How many standard errors a candidate must gain on the blend. Squared errors use every
# row, while a policy's risk uses the few near its actions and is far noisier.
_CAUTION = 2.0
# In standard errors of the mean loss. Without it, a curve that is level but for noise
# would send every row to an end of the logged actions.
_END_PENALTY = 2.0
# Norm-POEM's pull toward its start, times the number of rows.
_ALPHA = 4.0


class Search(NamedTuple):
    """The winning rule, and how every candidate stood, in the units of the loss."""

    rule: Rule
    blend: dict[str, float]
    names: list[str]
    standings: list[Standing]
    criteria: Array
    #: The share of the rows whose action is held back by the end of the logged ones.
    held_back: float


class _Candidate(NamedTuple):
    weights: dict[str, float]
    coef: Array
    #: Out of fold, in units of the logged range.
    actions: Array


def search(
    log: Block,
    splits: Splits,
    groups: Any,
    seed: int,
    map_: Callable[..., Iterable] = map,
) -> Search:
    """Return the best rule for a policy in `log.space`."""
    layout = fit_layout(log, seed)
    sites = locate(layout, log.features)
    rows = np.concatenate([test for _, test in splits])
    held_out = log.take(rows)
    folds = _second_folds(held_out, splits, rows, groups, seed)
    models, tables = cross_fit_models(
        sites,
        offsets_of(layout, sites, log.codes),
        Target(log.losses, log.mass),
        Folds(splits, rows, folds),
        seed,
        map_,
    )
    held_out.losses = (held_out.losses - models["usual"]) / models["scale"]
    trial = _Trial(held_out, layout, sites.take(rows), folds)
    fitted = {name: trial.logged(trial.curves(t)) for name, t in tables.items()}
    blend = blend_weights(fitted, Target(held_out.losses, held_out.mass))
    table: Any = sum(weight * tables[name] for name, weight in blend.items())
    curves = trial.curves(table)
    residuals = held_out.losses - trial.logged(curves)
    caution = _END_PENALTY * max(residuals.std(), 1e-3) / np.sqrt(len(log))

    candidates = {"blend": trial.follow(blend, table, caution)}
    for name, own in tables.items():
        candidates[name] = trial.follow({name: 1.0}, own, caution)
    candidates["Norm-POEM"] = trial.improve(candidates["blend"], curves)
    candidates["constant"] = trial.best_constant(candidates["blend"], curves)
    standings = judge_policies(
        [trial.weigh(each.actions, curves, residuals)] for each in candidates.values()
    )
    standings = [_restore(s, models["usual"], models["scale"]) for s in standings]
    criteria = np.array([s.risk + _CAUTION * s.std_error for s in standings])
    weights, coef, actions = list(candidates.values())[criteria.argmin()]
    rule = Rule(
        layout=layout,
        models=models,
        weights=weights,
        caution=caution,
        limits=trial.limits,
        coef=coef,
    )
    names, held_back = list(candidates), trial.held_back(actions)
    return Search(rule, blend, names, standings, criteria, held_back)


def _second_folds(
    log: Block, splits: list, rows: Array, groups: Any, seed: int
) -> Array:
    """Return the splits' own folds if they are several and apart, else new ones."""
    if len(splits) > 1 and len(np.unique(rows)) == len(rows):
        return np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])
    return log.folds(_N_FOLDS, None if groups is None else groups[rows], seed)


def _restore(standing: Standing, usual: float, scale: float) -> Standing:
    return standing._replace(
        risk=usual + scale * standing.risk,
        modelled=usual + scale * standing.modelled,
        std_error=scale * standing.std_error,
    )


@dataclass
class _Trial:
    """The held-out rows, with their losses on the models' scale."""

    log: Block
    layout: Layout
    sites: Sites
    folds: Array

    @property
    def bounds(self) -> Array:
        """The policy's bounds, in units of the logged range."""
        ends = np.array([self.log.space.low, self.log.space.high])
        return (ends - self.layout["low"]) / self.layout["span"]

    @property
    def limits(self) -> tuple[float, float]:
        return tuple(np.clip(self.bounds, 0, 1).tolist())

    def curves(self, table: Array) -> LossCurves:
        return as_curves(self.layout, self.sites, table)

    def logged(self, curves: LossCurves) -> Array:
        return self.log.space.point_mass(self.log.codes).expect(curves)

    def policy(self, actions: Array) -> Any:
        locations = self.layout["low"] + self.layout["span"] * actions
        return self.log.space.distribution(locations[:, None])

    def weigh(
        self, actions: Array, curves: LossCurves, residuals: Array
    ) -> WeightedRows:
        log, policy = self.log, self.policy(actions)
        weights = policy.prob(log.codes) * np.exp(-log.log_propensities)
        columns = log.losses, log.row_weight, log.repeats, policy.expect(curves)
        return WeightedRows(weights, *columns, residuals)

    def follow(
        self, weights: dict[str, float], table: Array, caution: float
    ) -> _Candidate:
        """Take the best action of a model's curves as it is."""
        coef = np.zeros(self.sites.contexts.centred.shape[1] + 2)
        coef[0] = 1
        best = best_actions(table, self.sites, caution, self.limits)
        return _Candidate(weights, coef, best)

    def best_constant(self, start: _Candidate, curves: LossCurves) -> _Candidate:
        """Take the one action whose mean modelled loss is lowest."""
        grid = np.linspace(*self.limits, curves.table.shape[1])
        losses = curves.at(self.layout["low"] + self.layout["span"] * grid)
        coef = np.zeros_like(start.coef)
        coef[-1] = grid[(self.log.mass @ losses).argmin()]
        actions = adjust(coef, start.actions, self.sites, self.limits)
        return _Candidate(start.weights, coef, actions)

    def improve(self, start: _Candidate, curves: LossCurves) -> _Candidate:
        """Let Norm-POEM move a candidate's actions, which needs no right model."""
        log, space = self.log, self.log.space
        # In units of the policy's scale, scores move the weights as log-odds do.
        unit = space.scale / self.layout["span"]
        rows = replace(
            log,
            features=adjustment_features(start.actions, self.sites),
            space=Continuous(self.bounds[0] / unit, self.bounds[1] / unit, 1.0),
            codes=(log.codes - self.layout["low"]) / space.scale,
            # What depends on the context alone only adds noise.
            losses=log.losses - self.policy(start.actions).expect(curves),
            log_propensities=log.log_propensities + np.log(space.scale),
        )
        problem, first = Problem(LocalBlocks(rows), rows.space), start.coef / unit
        actions = np.empty(len(log))
        for rest, own in splits_of(self.folds):
            coef = unit * _norm_poem(problem.subset(rest), first)
            sites = self.sites.take(own)
            actions[own] = adjust(coef, start.actions[own], sites, self.limits)
        return _Candidate(start.weights, unit * _norm_poem(problem, first), actions)

    def held_back(self, actions: Array) -> float:
        """Return the share of actions that the log stops short of a bound."""
        low = np.maximum(self.sites.starts, 0)
        high = np.minimum(self.sites.starts + self.sites.width, 1)
        margin = self.log.space.scale / self.layout["span"]
        below = (actions < low + margin / 4) & (low > self.bounds[0] + margin)
        above = (actions > high - margin / 4) & (high < self.bounds[1] - margin)
        return float(np.average(below | above, weights=self.log.mass))


def _norm_poem(problem: Problem, start: Array) -> Array:
    actions, space = problem.whole.codes, problem.whole.space
    if not ((actions >= space.low) & (actions <= space.high)).any():
        return start  # No row has a weight under narrow bounds.
    n_rows, start = problem.n_rows, start[:, None]
    term = Counterfactual(SNIPS(n_rows=n_rows), np.sqrt(n_rows), 1.0, problem.mass)
    penalty = L2(_ALPHA / n_rows, problem.units, start[:-1])
    return problem.minimise(term, problem.rows, penalty, start, FullBatch()).coef[:, 0]
