"""From policies and a log to blocks of importance weights and modelled losses."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from skcrm._base.extras import import_extra
from skcrm._base.typing import Array, Seed
from skcrm._data import Feedback, chunks
from skcrm._data.checks import check_actions, check_same_length, check_sample_weight
from skcrm._data.indexing import take_rows
from skcrm.evaluation._blocks import Blocks, Rows
from skcrm.evaluation._loss_model import check_same_order, modelled_losses
from skcrm.evaluation._policy import is_classifier, policy_on_log, split_policy

# Bounds the memory of a policy's tables, and keeps the sums in cache.
_BLOCK_ROWS = 2**15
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
    """Return blocks that each hold one `Rows` a policy. None stands for the logger.

    `policies` is keyed by the names of the user's arguments.
    """
    check_feedback(feedback)
    n_rows = len(feedback)
    if X is None and any(map(is_classifier, policies.values())):
        raise ValueError("X is None, but a classifier needs the contexts. Pass X.")
    _refuse_greedy_logger(policies, greedy)
    is_fitted_here = needs_model and (loss_model is None or hasattr(loss_model, "fit"))
    rules, tables = zip(*map(split_policy, policies.values()), strict=True)
    columns = {
        "X": X.tocsr() if sparse.issparse(X) else X,
        "actions": feedback.actions,
        "losses": feedback.losses,
        "propensities": feedback.propensities,
        "row_weight": feedback.row_weight,
        "sample_weight": _per_row(sample_weight, n_rows),
        "groups": _per_row(groups, n_rows),
        "loss_model": None if is_fitted_here else _per_row(loss_model, n_rows),
        **dict(zip(policies, tables, strict=True)),
    }
    lengths = {
        name: chunks.count_chunked_rows(column, name)
        for name, column in columns.items()
        if column is not None and name not in vars(feedback)
    }
    check_same_length(feedback=n_rows, **lengths)
    is_frame = not is_fitted_here and hasattr(loss_model, "columns")
    weigh_block = partial(
        _weigh_block,
        rules=list(zip(rules, greedy, strict=True)),
        needs_model=needs_model,
        regressor=loss_model if is_fitted_here else None,
        loss_names=list(loss_model.columns) if is_frame else None,
        random_state=random_state,
    )
    arrays = list(columns.values())
    if any(map(chunks.is_chunked, arrays)):
        if hasattr(X, "columns") or hasattr(X, "counts"):
            raise ValueError(
                f"A log in Dask arrays needs X as an array; got {type(X).__name__}. "
                "Pass the policy's probabilities instead, or compute the Dask arrays."
            )
        # Kept on the workers, so that the policy predicts once for all passes.
        delayed = chunks.delay_chunks(weigh_block, arrays)
        return Blocks(list(import_extra("dask", "dask").persist(*delayed)), True)
    if is_fitted_here or n_rows <= _BLOCK_ROWS:
        return Blocks([weigh_block(0, *arrays)])
    starts = range(0, n_rows, _BLOCK_ROWS)
    return Blocks(
        [weigh_block(row, *(_cut(a, row, n_rows) for a in arrays)) for row in starts]
    )


def check_feedback(feedback: Any) -> None:
    """Require a `Feedback`."""
    if not isinstance(feedback, Feedback):
        raise ValueError(
            f"feedback must be a Feedback; got {type(feedback).__name__}. Pass "
            "Feedback(actions, losses, propensities), or a BanditLog's feedback."
        )


def _refuse_greedy_logger(policies: dict[str, Any], greedy: tuple[bool, ...]) -> None:
    for (name, policy), is_greedy in zip(policies.items(), greedy, strict=True):
        if is_greedy and policy is None:
            option = "baseline_greedy" if name == "baseline" else "greedy"
            raise ValueError(
                f"{option}=True needs the logger's most likely action, which a log "
                "does not hold. Pass the logger's model, or its table of "
                f"probabilities, as {name}."
            )


def _per_row(values: Any, n_rows: int) -> Any:
    if values is None or chunks.is_chunked(values):
        return values
    array = np.asarray(values)
    return array if array.ndim else np.broadcast_to(array, n_rows)


def _cut(column: Any, start: int, n_rows: int) -> Any:
    stop = min(start + _BLOCK_ROWS, n_rows)
    if isinstance(column, np.ndarray):
        return column[start:stop]
    return None if column is None else take_rows(column, np.arange(start, stop))


def _weigh_block(
    first_row: int,
    X: Any,
    actions: Any,
    losses: Array,
    propensities: Array,
    row_weight: Array | None,
    repeats: Array | None,
    groups: Array | None,
    loss_table: Array | None,
    *tables: Array | None,
    rules: list[tuple[Any, bool]],
    needs_model: bool,
    regressor: Any,
    loss_names: list[Any] | None,
    random_state: Seed,
) -> tuple[Rows, ...]:
    if sparse.issparse(actions):
        actions = check_actions(actions, first_row)
    if repeats is not None:
        repeats = check_sample_weight(repeats, len(losses), first_row)
    # Rows that count 0 times must not set the largest weight or the losses' range.
    kept = slice(None) if repeats is None else repeats > 0
    results, sides = [], []
    for (rule, greedy), table in zip(rules, tables, strict=True):
        expected = residuals = None
        if rule is None and table is None:
            weights = np.ones_like(losses)
        else:
            policy = policy_on_log(rule, table, X, actions, greedy, first_row)
            sides.append(policy)
            weights = _importance_weights(policy.logged, propensities, first_row)
            if needs_model:
                expected, modelled = modelled_losses(
                    policy,
                    X,
                    Feedback(actions, losses, propensities, row_weight),
                    loss_table,
                    loss_names,
                    regressor=regressor,
                    sample_weight=repeats,
                    groups=groups,
                    random_state=random_state,
                )
                residuals = losses - modelled
        columns = weights, losses, row_weight, repeats, expected, residuals
        picked: list[Any] = [None if c is None else c[kept] for c in columns]
        results.append(replace(Rows(*picked), first_row=first_row))
    if loss_table is not None and loss_table.ndim == 2 and loss_names is None:
        check_same_order(sides)
    return tuple(results)


def _importance_weights(chances: Array, propensities: Array, first_row: int) -> Array:
    is_absurd = chances > _LARGEST_WEIGHT * propensities
    if is_absurd.any():
        row = is_absurd.argmax()
        raise ValueError(
            f"Row {first_row + row} has a propensity of {propensities[row]:g} for an "
            f"action to which the policy gives {chances[row]:g}. No real log holds "
            "such a weight: check how the propensities were computed."
        )
    return chances / propensities
