"""Fitting a stack: cross-fit the members, weigh them, and refit those with weight."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context

from skcrm._base.jobs import Jobs
from skcrm._base.threads import block_threads, one_openmp_thread
from skcrm._base.typing import Array
from skcrm._data.folds import Splits, held_out_rows
from skcrm._learners.stack.baseline import fit_baseline
from skcrm._learners.stack.blend import Blender
from skcrm._learners.stack.linear_members import LoggerCopy
from skcrm._learners.stack.members import STACK, choose_members
from skcrm._learners.stack.prediction import Fitted, tabulate
from skcrm._learners.stack.targets import CrossFit, Targets, gains_of
from skcrm._learners.stack.views import Views
from skcrm._optim.block import Block
from skcrm._optim.losses import LossSummary
from skcrm._spaces import LossTable
from skcrm.evaluation._selection import Standing

# Standardised losses are rounded, or the last bits of a shift would break trees' ties.
_DECIMALS = 6


class StackFit(NamedTuple):
    """A fitted stack, with what its held-out rows showed."""

    stack: Fitted
    weights: dict[str, float]
    #: On the logged scale, and NaN for the rows that were never held out.
    held_out_losses: LossTable
    #: In standard deviations of the loss. True labels give none.
    standings: dict[str, Standing]


@dataclass(frozen=True)
class Stacking:
    """The settings of a stack."""

    loss_models: Any
    policies: Any
    seed: int
    jobs: Jobs

    def fit(
        self, log: Block, views: Views, splits: Splits, losses: LossSummary
    ) -> StackFit:
        """Fit to a log whose features are the view `numbers`."""
        log = replace(log, losses=losses.standardise(log.losses).round(_DECIMALS))
        rows = held_out_rows(splits)
        columns, parts = _alone(
            partial(fit_baseline, log, views, splits, rows, self.seed)
        )
        logger = _alone(partial(LoggerCopy.of, log))
        baseline = columns.sum(axis=1)
        targets = Targets(log, views, columns, gains_of(log, baseline))
        members, fits, blender = self._cross_fit(targets, splits, logger)
        logger_scores = -tabulate(logger.fitted, views.take(rows)).effects
        logged = blender.log.space.distribution(logger_scores)
        regress = partial(
            blender.regress, baseline=baseline[rows], logger=logged.probabilities
        )
        index = next((i for i, m in enumerate(members.values()) if m is logger), None)
        full = regress(np.arange(len(members)))
        weights = blender.minimise_risk(full, index)
        standings = blender.judge(weights, full.table, logged)
        model = regress(np.flatnonzero(weights))
        kept = self._refit(members, fits, targets, blender.factors(weights))
        for member, factors in zip(kept.values(), model.factors, strict=True):
            member["loss_factors"] = losses.scale * factors
        stack = {
            "recipe": views.recipe,
            "members": kept,
            "logger": logger.fitted,
            "baseline": parts,
            "baseline_factor": losses.scale * model.baseline_factor,
            "intercept": losses.restore(np.asarray(model.intercept)),
        }
        table = LossTable(
            losses.restore(model.table.baseline), losses.scale * model.table.effects
        )
        return StackFit(
            stack,
            _by_name(members, weights),
            _on_all_rows(table, log, rows),
            dict(zip([*members, STACK], standings, strict=True)),
        )

    def fit_labels(self, log: Block, views: Views, splits: Splits) -> StackFit:
        """Fit the policies to true labels, and weigh them by likelihood."""
        targets = Targets(log, views, np.zeros((len(log), 2)), np.ones(len(log)))
        members, fits, blender = self._cross_fit(targets, splits, None)
        weights = blender.maximise_likelihood()
        kept = self._refit(members, fits, targets, blender.factors(weights))
        stack = {"recipe": views.recipe, "members": kept}
        space = blender.log.space
        table = space.mistakes(space.probabilities(blender.scores(weights)))
        table = _on_all_rows(table, log, held_out_rows(splits))
        return StackFit(stack, _by_name(members, weights), table, {})

    def _cross_fit(
        self, targets: Targets, splits: Splits, logger: LoggerCopy | None
    ) -> tuple[dict[str, Any], list[CrossFit], Blender]:
        members = choose_members(
            self.loss_models, self.policies, targets, logger, self.seed
        )
        _alone(partial(targets.views.prepare, [m.view for m in members.values()]))
        tasks = [partial(m.cross_fit, targets, splits) for m in members.values()]
        fits = self.jobs.map(_alone, tasks, "Cross-fitting members")
        rows = held_out_rows(splits)
        entries = targets.space.take(rows)[1]
        tables = [
            LossTable(f.table.baseline[rows], f.table.effects[entries]) for f in fits
        ]
        return members, fits, Blender(targets.log.take(rows), tables)

    def _refit(
        self,
        members: dict[str, Any],
        fits: list[CrossFit],
        targets: Targets,
        factors: Array,
    ) -> dict[str, Fitted]:
        """Return the members that have weight, fitted to all rows."""
        fitted: dict[str, Any] = dict(
            zip(members, (fit.fitted for fit in fits), strict=True)
        )
        kept = {name: f for name, f in zip(members, factors, strict=True) if f}
        missing = [name for name in kept if fitted[name] is None]
        tasks = [partial(members[name].fit, targets, is_final=True) for name in missing]
        refits = self.jobs.map(_alone, tasks, "Refitting members")
        fitted |= dict(zip(missing, refits, strict=True))
        return {name: {**fitted[name], "policy_factor": kept[name]} for name in kept}


def _alone(job: Callable[[], Any]) -> Any:
    """Run a job so that no count of threads, and no global setting, changes it."""
    settings = config_context(enable_metadata_routing=False, transform_output="default")
    with block_threads(), one_openmp_thread(), settings:
        return job()


def _by_name(members: dict[str, Any], weights: Array) -> dict[str, float]:
    return dict(zip(members, weights.tolist(), strict=True))


def _on_all_rows(table: LossTable, log: Block, rows: Array) -> LossTable:
    baseline = np.full(len(log), np.nan)
    effects = np.full((log.features.shape[0], log.space.n_columns), np.nan)
    baseline[rows], effects[log.space.take(rows)[1]] = table
    return LossTable(baseline, effects)
