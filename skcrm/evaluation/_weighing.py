"""From policies and a log to blocks of importance weights and modelled losses."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from skcrm._base.extras import import_extra
from skcrm._base.typing import Array, Seed
from skcrm._data import Feedback, chunks
from skcrm._data.blocks import Blocks, DaskBlocks, LocalBlocks
from skcrm._data.checks import check_same_length, check_sample_weight
from skcrm._data.encoder import as_numbers
from skcrm._data.indexing import take_rows
from skcrm._nuisance.loss_model import cross_fit_losses
from skcrm._risks.rows import BLOCK_ROWS, WeightedRows
from skcrm._spaces import Distribution
from skcrm._spaces.discrete import finite_losses
from skcrm._spaces.policy import Policy, as_policy

# Beyond this, sums of squared weights overflow.
_LARGEST_WEIGHT = 1e100


def weigh(
    policies: dict[str, Any],
    X: Any,
    feedback: Feedback,
    *,
    greedy: tuple[bool, ...],
    needs_model: bool = False,
    loss_model: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    random_state: Seed = 0,
) -> Blocks:
    """Return the `WeightedRows` of a policy, with a second one as their `baseline`.

    `policies` is keyed by the names of the user's arguments. None is the logger.
    """
    check_feedback(feedback)
    n_rows = len(feedback)
    checked = {
        name: _check_policy(name, policy, is_greedy, X)
        for (name, policy), is_greedy in zip(policies.items(), greedy, strict=True)
    }
    is_fitted_here = needs_model and (loss_model is None or hasattr(loss_model, "fit"))
    columns = {
        "X": X.tocsr() if sparse.issparse(X) else X,
        "sample_weight": _per_row(sample_weight, n_rows),
        "groups": _per_row(groups, n_rows),
        "loss_model": None if is_fitted_here else _per_row(loss_model, n_rows),
        **{name: policy and policy.per_row for name, policy in checked.items()},
    }
    table = columns["loss_model"]
    if table is not None and table.dtype.kind not in "biuf":
        raise ValueError(
            "loss_model must be None, a regressor or an array of modelled losses; got "
            f"values of type {table.dtype}."
        )
    lengths = {
        name: chunks.count_chunked_rows(column, name)
        for name, column in columns.items()
        if column is not None
    }
    check_same_length(feedback=n_rows, **lengths)
    is_frame = not is_fitted_here and hasattr(loss_model, "columns")
    weigher = _Weigher(
        list(checked.values()),
        needs_model,
        loss_model if is_fitted_here else None,
        list(loss_model.columns) if is_frame else None,
        random_state,
    )
    arrays = list(columns.values())
    if any(map(chunks.is_chunked, [feedback.losses, *arrays])):
        return _weigh_chunks(weigher, feedback, arrays)
    if is_fitted_here or n_rows <= BLOCK_ROWS:
        return LocalBlocks(weigher.weigh(0, feedback, *arrays))
    parts = [
        weigher.weigh(row, *(_cut(a, row, n_rows) for a in [feedback, *arrays]))
        for row in range(0, n_rows, BLOCK_ROWS)
    ]
    return LocalBlocks(WeightedRows.concatenate(parts))


def check_feedback(feedback: Any) -> None:
    """Require a `Feedback`."""
    if not isinstance(feedback, Feedback):
        raise ValueError(
            f"feedback must be a Feedback; got {type(feedback).__name__}. Pass "
            "Feedback(actions, losses, propensities), or a BanditLog's feedback."
        )


def weigh_distribution(
    distribution: Distribution, feedback: Feedback, first_row: int = 0
) -> WeightedRows:
    """Return the importance weight and the loss of each row."""
    chances, propensities = distribution.prob(feedback.actions), feedback.propensities
    is_absurd = chances > _LARGEST_WEIGHT * propensities
    if is_absurd.any():
        row = is_absurd.argmax()
        raise ValueError(
            f"Row {first_row + row} has a propensity of {propensities[row]:g} for an "
            f"action to which the policy gives {chances[row]:g}. No real log holds "
            "such a weight: check how the propensities were computed."
        )
    return WeightedRows(chances / propensities, feedback.losses, feedback.row_weight)


def with_model(
    rows: WeightedRows, distribution: Distribution, actions: Array, modelled: Any
) -> WeightedRows:
    """Add what a loss model expects of the policy, and its logged residuals."""
    logged = distribution.space.point_mass(actions).expect(modelled)
    expected = distribution.expect(modelled)
    return replace(rows, expected=expected, residuals=rows.losses - logged)


@dataclass
class _Weigher:
    """What all blocks of a log share. It travels to Dask's workers."""

    policies: list[Policy | None]
    needs_model: bool
    regressor: Any
    #: The column names of a table of modelled losses.
    loss_names: list[Any] | None
    random_state: Seed

    def weigh(
        self,
        first_row: int,
        feedback: Feedback,
        X: Any,
        repeats: Array | None,
        groups: Array | None,
        loss_table: Array | None,
        *per_row: Any,
    ) -> WeightedRows:
        if repeats is not None:
            repeats = check_sample_weight(repeats, len(feedback), first_row)
        sides, orders = [], []
        for policy, own in zip(self.policies, per_row, strict=True):
            if policy is None:
                ones = np.ones(len(feedback))
                sides.append(WeightedRows(ones, feedback.losses, feedback.row_weight))
                continue
            distribution = policy.on_block(own, first_row).distribution(X, feedback)
            distribution = distribution.including(feedback.actions)
            rows = weigh_distribution(distribution, feedback, first_row)
            if loss_table is not None and loss_table.ndim == 1:
                losses = finite_losses(loss_table.astype(float))
                rows = replace(rows, expected=losses, residuals=rows.losses - losses)
            elif self.needs_model:
                space = distribution.space
                modelled = self._model(space, X, feedback, repeats, groups, loss_table)
                rows = with_model(rows, distribution, feedback.actions, modelled)
                orders.append(space.column_names)
            sides.append(rows)
        if loss_table is not None and self.loss_names is None:
            _check_same_order(orders)
        rows, *others = (
            replace(s, repeats=repeats, first_row=first_row) for s in sides
        )
        rows = replace(rows, baseline=others[0] if others else None)
        # Rows that count 0 times must not set the largest weight or the losses' range.
        return rows if repeats is None else rows.take(repeats > 0)

    def weigh_chunk(self, first_row: int, *columns: Any) -> WeightedRows:
        return self.weigh(first_row, Feedback(*columns[-4:]), *columns[:-4])

    def _model(
        self,
        space: Any,
        X: Any,
        feedback: Feedback,
        repeats: Array | None,
        groups: Array | None,
        table: Array | None,
    ) -> Any:
        if space is None:
            raise ValueError(
                "This method needs the policy's probability of every action, and a "
                "vector holds only the logged one's. Pass the classifier or its "
                "predict_proba table, or use method='snips'."
            )
        if table is not None:
            return space.from_loss_table(table.astype(float), self.loss_names)
        if X is None:
            raise ValueError(
                "A loss model cannot be fitted with X=None. Pass the contexts, or a "
                "table of modelled losses as loss_model."
            )
        return cross_fit_losses(
            as_numbers(X),
            feedback,
            space,
            regressor=self.regressor,
            sample_weight=repeats,
            groups=groups,
            random_state=self.random_state,
        )


def _weigh_chunks(weigher: _Weigher, feedback: Feedback, arrays: list[Any]) -> Blocks:
    X = arrays[0]
    if hasattr(X, "columns") or hasattr(X, "counts"):
        raise ValueError(
            f"A log in Dask arrays needs X as an array; got {type(X).__name__}. "
            "Pass the policy's probabilities instead, or compute the Dask arrays."
        )
    # Without their own rows, which reach the workers as chunks.
    bare = [policy and policy.on_block(None, 0) for policy in weigher.policies]
    weigh_chunk = replace(weigher, policies=bare).weigh_chunk
    delayed = chunks.delay_chunks(weigh_chunk, [*arrays, *vars(feedback).values()])
    # Kept on the workers, so that the policy predicts once for all passes.
    return DaskBlocks(list(import_extra("dask", "dask").persist(*delayed)))


def _check_policy(name: str, policy: Any, greedy: bool, X: Any) -> Policy | None:
    if policy is None and greedy:
        option = "baseline_greedy" if name == "baseline" else "greedy"
        raise ValueError(
            f"{option}=True needs the logger's most likely action, which a log does "
            "not hold. Pass the logger's model, or its table of probabilities, as "
            f"{name}."
        )
    checked = None if policy is None else as_policy(policy, greedy=greedy)
    if X is None and checked and checked.needs_contexts:
        raise ValueError("X is None, but a classifier needs the contexts. Pass X.")
    return checked


def _check_same_order(orders: list[list[Any] | None]) -> None:
    """Require that a table with no column names means the same to every policy."""
    if orders and orders[0] != orders[-1]:
        raise ValueError(
            "loss_model has no column names, but the policy's columns are "
            f"{orders[0]} and the baseline's {orders[-1]}. Pass it as a data frame "
            "with the actions as its column names."
        )


def _per_row(values: Any, n_rows: int) -> Any:
    if values is None or chunks.is_chunked(values):
        return values
    array = np.asarray(values)
    return array if array.ndim else np.broadcast_to(array, n_rows)


def _cut(column: Any, start: int, n_rows: int) -> Any:
    stop = min(start + BLOCK_ROWS, n_rows)
    if isinstance(column, np.ndarray | Feedback):
        return column[start:stop]
    return None if column is None else take_rows(column, np.arange(start, stop))
