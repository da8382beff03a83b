"""The two ways to minimise an objective plus a penalty."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from skcrm._base.typing import Array
from skcrm._data.blocks import LocalBlocks
from skcrm._optim.batches import mini_batches
from skcrm._optim.block import Block
from skcrm._optim.coordinates import Coordinates
from skcrm._optim.geometry import Geometry
from skcrm._optim.objective import Objective
from skcrm._optim.penalties import Penalty
from skcrm._optim.solvers import Solution, is_small_gain, lbfgs, report
from skcrm._optim.solvers.adagrad import AdaGrad

# The stochastic method judges its progress over so many epochs and steps.
_LEAST_EPOCHS = 3
_LEAST_STEPS = 50
# The least relative gain that their noise lets one see.
_LEAST_GAIN = 3e-3


@dataclass(frozen=True)
class _Limits:
    max_iter: int = 200
    tol: float = 1e-3
    verbose: int = 0


@dataclass(frozen=True)
class FullBatch(_Limits):
    """Preconditioned L-BFGS on all rows."""

    def minimise(
        self,
        objective: Objective,
        penalty: Penalty,
        start: Array,
        geometry: Geometry,
        fit_intercept: bool,
    ) -> Solution:
        """Return the coefficients at a minimum near `start`."""
        curvature = objective.term.curvature
        coordinates = Coordinates(geometry, penalty, curvature, fit_intercept)

        def function(point: Array) -> tuple[float, Array]:
            coef = coordinates.to_coef(point)
            value, gradient = objective(coef)
            penalty_value, penalty_gradient = penalty.smooth(coef[:-1])
            gradient[:-1] += penalty_gradient
            return value + penalty_value, coordinates.pull_back(gradient)

        solution = lbfgs.minimise(
            function,
            coordinates.to_point(start),
            max_iter=self.max_iter,
            tol=self.tol,
            kinks=coordinates.kinks(penalty, start.shape[1]),
            verbose=self.verbose,
        )
        return solution._replace(coef=coordinates.to_coef(solution.coef))


@dataclass(frozen=True, kw_only=True)
class Stochastic(_Limits):
    """AdaGrad on mini-batches, with the term's slopes refreshed once an epoch."""

    batch_size: int
    learning_rate: float
    rng: np.random.RandomState

    def minimise(
        self,
        objective: Objective,
        penalty: Penalty,
        start: Array,
        geometry: Geometry,
        fit_intercept: bool,
    ) -> Solution:
        """Return the best epoch's coefficients, once further epochs gain too little."""
        spans = geometry.high - geometry.low
        state = AdaGrad(
            start.copy(),
            AdaGrad.initial_squares(start.shape),
            # Centring makes every batch touch a column, so rare ones stay as they are.
            geometry.dense_centre(fit_intercept),
            np.where(geometry.varies, spans, 1 + np.abs(geometry.centre)),
            fit_intercept,
        )
        n_batches = -(-len(_in_memory(objective)) // self.batch_size)
        patience = max(_LEAST_EPOCHS, -(-_LEAST_STEPS // n_batches))
        tol = max(self.tol, _LEAST_GAIN)
        best_value, best, values, converged = np.inf, start, [], False
        for epoch in range(self.max_iter + 1):
            value, slopes = objective.term.total(objective.sums(state.coef))
            value += penalty.smooth(state.coef[:-1])[0]
            if penalty.kinks is not None:
                value += (penalty.kinks * np.abs(state.coef[:-1])).sum()
            report(self.verbose, epoch, value)
            values.append(value)
            if value < best_value:
                best_value, best = value, state.coef.copy()
            # The first, long steps may spoil a good start: progress counts from there.
            if epoch > patience:
                before, since = min(values[1:-patience]), min(values[-patience:])
                converged = is_small_gain(before, since, tol)
            if converged or epoch == self.max_iter:
                break
            self.run_epoch(state, objective, penalty, slopes)
        return Solution(best, epoch, converged)

    def run_epoch(
        self,
        state: AdaGrad,
        objective: Objective,
        penalty: Penalty,
        slopes: Any,
        growth: float = 1.0,
    ) -> None:
        """Pass once over the rows. The slopes stand for `growth` times as many."""
        whole = _in_memory(objective)
        batches = mini_batches(
            objective.term,
            slopes,
            whole,
            n_rows=growth * len(whole),
            batch_size=self.batch_size,
            always=np.flatnonzero(state.centre),
            rng=self.rng,
        )
        # A row must count the same in a short chunk of a stream as in a long one.
        share = min(1.0, len(whole) / self.batch_size)
        state.run_epoch(batches, penalty, self.learning_rate, share)


Method: TypeAlias = FullBatch | Stochastic


def _in_memory(objective: Objective) -> Block:
    if not isinstance(objective.rows, LocalBlocks):
        raise ValueError(
            "solver='adagrad' steps through the rows in turn, which Dask arrays do "
            "not allow. Use solver='lbfgs', or partial_fit on computed chunks."
        )
    return objective.rows.whole
