"""From policies and a log to blocks of importance weights and modelled losses."""

from typing import Any

import numpy as np
from scipy import sparse

from skcrm._base.extras import import_extra
from skcrm._base.parameters import check_number, check_option
from skcrm._base.typing import Seed
from skcrm._data import Feedback, chunks
from skcrm._data.blocks import Blocks, DaskBlocks, LocalBlocks
from skcrm._data.checks import check_same_length
from skcrm._data.groups import number_groups
from skcrm._data.indexing import take_rows, warn_if_misaligned
from skcrm._risks.rows import BLOCK_ROWS, WeightedRows
from skcrm._spaces import infer_kind
from skcrm._spaces.fixed import FixedPolicy
from skcrm._spaces.policy import Policy, as_policy
from skcrm.evaluation._weigher import LOGGER, Columns, Weigher


def weigh(
    policies: dict[str, Any],
    X: Any,
    feedback: Feedback,
    *,
    greedy: tuple[bool, ...],
    needs_model: bool = False,
    self_normalised: bool = False,
    loss_model: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    keep_certain: bool = False,
    random_state: Seed = 0,
    assume: str | None = None,
    logger: Any = None,
    bandwidth: Any = "auto",
    models: dict[Any, Any] | None = None,
) -> Blocks:
    """Return the `WeightedRows` of a policy, with a second one as their `baseline`.

    `policies` is keyed by the names of the user's arguments. None is the logger.
    `models` keeps a cross-fitted loss model for further calls on the same log.
    """
    check_feedback(feedback)
    check_option("keep_certain", keep_certain, (False, True))
    check_number("bandwidth", bandwidth, 0, brackets="()", options=["auto"])
    options = {"assume": assume, "logger": logger}
    options["bandwidth"] = None if bandwidth == "auto" else bandwidth
    reading = infer_kind(X, feedback).reading(
        feedback, **{name: v for name, v in options.items() if v is not None}
    )
    n_rows = len(feedback)
    given = {"sample_weight": sample_weight, "groups": groups, "loss_model": loss_model}
    given |= {
        name: p.actions if isinstance(p, FixedPolicy) else p
        for name, p in policies.items()
    }
    warn_if_misaligned(X=X, feedback=feedback, **given)
    is_fitted_here = needs_model and (loss_model is None or hasattr(loss_model, "fit"))
    columns = {
        "X": X.tocsr() if sparse.issparse(X) else X,
        "sample_weight": _per_row(sample_weight, n_rows),
        "groups": _per_row(groups, n_rows),
        "loss_model": None if is_fitted_here else _loss_table(loss_model, n_rows),
    }
    _check_lengths(n_rows, columns)
    checked = {
        name: _check_policy(name, policy, is_greedy, X, feedback)
        for (name, policy), is_greedy in zip(policies.items(), greedy, strict=True)
    }
    checked[LOGGER] = _check_policy("logger", logger, False, X, feedback)
    columns |= {name: policy and policy.per_row for name, policy in checked.items()}
    _check_lengths(n_rows, columns)
    n_groups = 0
    if groups is not None:
        columns["groups"], n_groups = number_groups(columns["groups"])
    is_frame = not is_fitted_here and hasattr(loss_model, "columns")
    weigher = Weigher(
        # Without their own rows, which come with each block.
        {name: policy and policy.on_block(None, 0) for name, policy in checked.items()},
        reading,
        self_normalised,
        needs_model,
        loss_model if is_fitted_here else None,
        list(loss_model.columns) if is_frame else None,
        n_groups,
        keep_certain,
        random_state,
    )
    if any(map(chunks.is_chunked, [feedback.losses, *columns.values()])):
        return _weigh_chunks(weigher, feedback, columns)
    if is_fitted_here:
        return LocalBlocks(weigher.weigh(0, feedback, columns, models))
    if n_rows <= BLOCK_ROWS:
        return LocalBlocks(weigher.weigh(0, feedback, columns))
    parts = [
        weigher.weigh(
            row,
            feedback[row : row + BLOCK_ROWS],
            {name: _cut(column, row, n_rows) for name, column in columns.items()},
        )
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


def _weigh_chunks(weigher: Weigher, feedback: Feedback, columns: Columns) -> Blocks:
    X, names = columns["X"], list(columns)
    if hasattr(X, "columns") or hasattr(X, "counts"):
        raise ValueError(
            f"A log in Dask arrays needs X as an array; got {type(X).__name__}. "
            "Pass the policy's probabilities instead, or compute the Dask arrays."
        )

    def weigh_chunk(first_row: int, *parts: Any) -> WeightedRows:
        own = dict(zip(names, parts, strict=False))
        return weigher.weigh(first_row, Feedback(*parts[len(names) :]), own)

    arrays = [*columns.values(), *vars(feedback).values()]
    delayed = chunks.delay_chunks(weigh_chunk, arrays)
    # Kept on the workers, so that the policy predicts once for all passes.
    return DaskBlocks(list(import_extra("dask", "dask").persist(*delayed)))


def _check_policy(
    name: str, policy: Any, greedy: bool, X: Any, feedback: Feedback
) -> Policy | None:
    if policy is not None:
        return as_policy(policy, greedy=greedy).on_log(X, feedback)
    if greedy:
        option = "baseline_greedy" if name == "baseline" else "greedy"
        raise ValueError(
            f"{option}=True needs the logger's most likely action, which a log does "
            "not hold. Pass the logger's model, or its table of probabilities, as "
            f"{name}."
        )
    return None


def _check_lengths(n_rows: int, columns: Columns) -> None:
    lengths = {}
    for name, column in columns.items():
        if not chunks.is_chunked(column):
            chunks.refuse_lazy(column, name)
        if column is not None:
            lengths[name] = chunks.count_chunked_rows(column, name)
    check_same_length(feedback=n_rows, **lengths)


def _loss_table(loss_model: Any, n_rows: int) -> Any:
    table = _per_row(loss_model, n_rows)
    if table is not None and table.dtype.kind not in "biuf":
        raise ValueError(
            "loss_model must be None, a regressor or an array of modelled losses; got "
            f"values of type {table.dtype}."
        )
    return table


def _per_row(values: Any, n_rows: int) -> Any:
    if values is None or hasattr(values, "__dask_graph__"):
        return values
    array = np.asarray(values)
    return array if array.ndim else np.broadcast_to(array, n_rows)


def _cut(column: Any, start: int, n_rows: int) -> Any:
    stop = min(start + BLOCK_ROWS, n_rows)
    if isinstance(column, np.ndarray):
        return column[start:stop]
    return None if column is None else take_rows(column, np.arange(start, stop))
