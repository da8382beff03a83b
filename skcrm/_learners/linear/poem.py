"""Minimising an estimated risk plus `lam` standard errors plus a penalty."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier, is_regressor

from skcrm._base.parameters import check_number, check_option
from skcrm._base.typing import Array
from skcrm._data.blocks import Blocks, LocalBlocks
from skcrm._learners.linear.groundwork import Groundwork
from skcrm._learners.linear.overlap import Overlap, has_collapsed, measure_overlap
from skcrm._learners.linear.penalised import Fit, Penalised
from skcrm._learners.linear.stream import Stream
from skcrm._nuisance.imitation import by_gain
from skcrm._optim.block import Block
from skcrm._optim.losses import LossSummary
from skcrm._optim.minimisers import FullBatch
from skcrm._optim.penalties import Penalty
from skcrm._optim.problem import Problem
from skcrm._optim.terms.counterfactual import Counterfactual
from skcrm._risks import Risk
from skcrm._spaces import ActionSpace

# What alpha="auto" stands for, in units of (choices + 1) / rows.
_TOWARD_START = 2.0
_TOWARD_ZERO = 1.0
# After a collapse, it is raised by this factor, at most this often.
_REFIT_FACTOR = 4
_MOST_REFITS = 3


@dataclass(frozen=True, kw_only=True)
class NormPoem(Penalised):
    """Takes the risk of the standardised losses, starting from an imitation."""

    risk: type[Risk]
    M: Any
    lam: float
    init: str
    start_power: float
    start_penalty: float
    sharpness: float

    inits: ClassVar = ["auto", "zeros", "logger"]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("M", self.M, 0, brackets="(]", options=["auto"])
        check_number("lam", self.lam, 0)
        check_option("init", self.init, self.inits)
        check_number("start_power", self.start_power, 0, 1, brackets="[]")
        check_number("start_penalty", self.start_penalty, 0, brackets="()")
        check_number("sharpness", self.sharpness, 0, brackets="()")

    def prepare(self, problem: Problem, frame: Any = None) -> Groundwork:
        """Do the work that may refuse the problem, before anything is changed."""
        return Groundwork(problem)

    def start(self, work: Groundwork) -> Array:
        """Return the policy toward which an L2 penalty pulls."""
        if self.init == "zeros":
            return work.problem.zeros()
        if self.init == "logger":
            return work.logger
        return work.imitation(self.start_power, self.start_penalty)

    def risk_rows(self, work: Groundwork, losses: LossSummary) -> Blocks:
        """Return the rows with the losses that the risk is taken of."""
        return work.problem.rows.map(partial(_standardise, losses))

    def fit(
        self, work: Groundwork, first: Array | None = None, *, may_refit: bool = False
    ) -> Fit:
        """Fit to all rows. The solver begins at `first`, or else at the start."""
        problem, start = work.problem, self.start(work)
        term = self._term(problem.n_rows, problem.mass)
        rows = self.risk_rows(work, problem.losses)
        penalty = self._penalty(problem.space, problem.n_rows, problem.units, start)
        if first is None:
            first = self._head_start(problem, term, rows, penalty, start)
        # A self-normalised risk is lowest on a few rows that did well by chance. Only
        # the penalty keeps the solver from them, and no fixed one suits every log.
        may_refit = (may_refit or self.alpha == "auto") and self.penalty == "l2"
        for n_left in range(_MOST_REFITS * may_refit, -1, -1):
            solution = problem.minimise(term, rows, penalty, first, self.method())
            overlap = measure_overlap(problem, solution.coef)
            if not (n_left and has_collapsed(problem, overlap, start)):
                break
            stronger = replace(self, alpha=_REFIT_FACTOR * penalty.alpha)
            penalty, first = stronger.make_penalty(0, problem.units, start), start
        fit = Fit(*solution, _attributes(term, penalty, overlap))
        return self._sharpened(problem, fit)

    def follow(self, work: Groundwork, stream: Stream) -> Fit:
        """Take one pass over a chunk of a stream."""
        problem, losses = work.problem, stream.merge_losses()
        if self.init == "logger":
            stream.follow_start(problem.rows, 1.0)
        elif self.init != "zeros":
            rows = by_gain(problem.rows, losses, self.start_power, stream.n_rows)
            stream.follow_start(rows, self.start_penalty)
        term = self._term(stream.n_rows, stream.mass)
        penalty = self._penalty(
            problem.space, stream.n_rows, stream.units, stream.start
        )
        stream.follow_risk(term, self.risk_rows(work, losses), penalty)
        overlap = measure_overlap(problem, stream.coef)
        fit = Fit(stream.coef, 1, True, _attributes(term, penalty, overlap))
        return self._sharpened(problem, fit)

    def _head_start(
        self,
        problem: Problem,
        term: Counterfactual,
        rows: Blocks,
        penalty: Penalty,
        start: Array,
    ) -> Array:
        """Take the first, long steps on a sample, if the log is long enough."""
        # Without a penalty, the fit to a sample could go too far to come back.
        is_wanted = self.solver == "lbfgs" and self.max_iter and penalty.alpha
        if not (is_wanted and (sample := problem.sample(rows))):
            return start
        return problem.minimise(term, sample, penalty, start, FullBatch()).coef

    def _sharpened(self, problem: Problem, fit: Fit) -> Fit:
        """Return the policy that is served, with its own overlap."""
        coef, attributes = fit.coef, fit.attributes | {"_sharpness": self.sharpness}
        if self.sharpness != 1:
            coef = self.sharpness * coef
            attributes |= measure_overlap(problem, coef).attributes()
        return fit._replace(coef=coef, attributes=attributes)

    def _term(self, n_rows: float, mass: float) -> Counterfactual:
        M = float(np.sqrt(n_rows) if self.M == "auto" else self.M)
        return Counterfactual(self.risk(n_rows=n_rows), M, self.lam, mass)

    def _penalty(
        self, space: ActionSpace, n_rows: float, units: Array, start: Array
    ) -> Penalty:
        return self.make_penalty(
            default_alpha(self.penalty, space, n_rows), units, start
        )


@dataclass(frozen=True, kw_only=True)
class Poem(NormPoem):
    """Takes the risk of the losses less `loss_shift`, since a shift matters to IPS."""

    loss_shift: float | str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        resolve_loss_shift(self.loss_shift, 0)

    def risk_rows(self, work: Groundwork, losses: LossSummary) -> Blocks:
        shift = resolve_loss_shift(self.loss_shift, losses.high)
        return work.problem.rows.map(partial(_shift_and_scale, shift, losses.scale))


@dataclass(frozen=True, kw_only=True)
class DrPoem(NormPoem):
    """Takes the risk of a loss model's residuals, and adds the model's own."""

    loss_model: Any
    tilt: float

    inits: ClassVar = [*NormPoem.inits, "constant"]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("tilt", self.tilt, 0)
        model = self.loss_model
        if model is not None and not (
            hasattr(model, "__sklearn_tags__")
            and (is_regressor(model) or is_classifier(model))
        ):
            raise ValueError(
                "loss_model must be a scikit-learn regressor, a classifier or None; "
                f"got {model!r}."
            )

    def prepare(self, problem: Problem, frame: Any = None) -> Groundwork:
        work = Groundwork(problem, self.loss_model, self.random_state, frame)
        _ = work.loss_table
        return work

    def start(self, work: Groundwork) -> Array:
        if self.init == "zeros":
            return work.problem.zeros()
        if self.init == "constant":
            return self.tilt * work.best_action
        return self.tilt * work.preference + (
            work.logger if self.init == "logger" else 0
        )

    def risk_rows(self, work: Groundwork, losses: LossSummary) -> Blocks:
        problem, table, whole = work.problem, work.loss_table, work.problem.whole
        logged = table.expected(whole.space, whole.space.indicators(whole.codes))
        residuals = problem.losses.standardise(whole.losses) - logged
        # In partial_fit, the unit is the spread of all losses so far.
        unit = problem.losses.scale / losses.scale
        effects = (unit * table.effects).astype(problem.dtype)
        return LocalBlocks(replace(whole, losses=unit * residuals, values=effects))


def default_alpha(penalty: str | None, space: ActionSpace, n_rows: float) -> float:
    """Return what ``alpha="auto"`` stands for."""
    strength = _TOWARD_START if penalty == "l2" else _TOWARD_ZERO
    return strength * (space.n_choices + 1) / n_rows


def resolve_loss_shift(loss_shift: float | str | None, largest_loss: float) -> float:
    """Check a `loss_shift`, and return the number that it subtracts."""
    check_number("loss_shift", loss_shift, brackets="()", options=["max", None])
    return largest_loss if loss_shift == "max" else float(loss_shift or 0)


def _attributes(
    term: Counterfactual, penalty: Penalty, overlap: Overlap
) -> dict[str, float]:
    return {"M_": term.M, "alpha_": float(penalty.alpha), **overlap.attributes()}


def _standardise(losses: LossSummary, block: Block) -> Block:
    return replace(block, losses=losses.standardise(block.losses))


def _shift_and_scale(shift: float, scale: float, block: Block) -> Block:
    return replace(block, losses=(block.losses - shift) / scale)
