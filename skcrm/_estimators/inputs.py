"""The learners' door: from the arguments of `fit` to checked rows."""

import operator
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from skcrm._base.typing import Array
from skcrm._logs import BanditLog, Candidates, Feedback, as_feedback, chunks
from skcrm._logs.columns import check_actions, check_same_length, check_sample_weight
from skcrm._policies import ActionSpace, infer_space
from skcrm._training.block import Block
from skcrm._training.rows import ChunkedRows, LocalRows, Rows

_FEATURES: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


def check_contexts(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Return `X` as floats, and record or check the estimator's feature names."""
    if isinstance(X, Candidates):
        features = validate_data(estimator, X.features, reset=reset, **_FEATURES)
        return X.with_features(features)
    return validate_data(estimator, X, reset=reset, **_FEATURES)


def unpack_log(
    X: Any, y: Any, losses: Any, propensities: Any, actions: Any
) -> tuple[Any, Any]:
    """Return the contexts with their Feedback, or with `y` if no feedback came."""
    if isinstance(X, BanditLog):
        # In a pipeline, y still holds the true labels, which a learner must not see.
        others = (actions, losses, propensities)
        if isinstance(y, Feedback) or any(other is not None for other in others):
            raise ValueError(
                "X is a BanditLog, which holds its own feedback. Pass it alone, or "
                "pass log.X with other feedback."
            )
        return X.X, X.feedback
    if y is not None and actions is not None:
        raise ValueError("y and actions= are the same argument. Pass only one of them.")
    y = y if actions is None else actions
    feedback = as_feedback(y, losses, propensities)
    return X, y if feedback is None else feedback


def check_rows(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    *,
    classes: Array | None = None,
    reset: bool = True,
) -> tuple[Rows, ActionSpace]:
    """Check contexts with their Feedback or true labels. Rows of weight 0 are left out."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is "
            "None."
        )
    if isinstance(y, Feedback) and any(map(chunks.is_chunked, (X, y.losses))):
        return _check_chunked(estimator, X, y, sample_weight, classes, reset)
    X = check_contexts(estimator, X, reset=reset)
    is_log = isinstance(y, Feedback)
    y = y if is_log else check_actions(y, name="y")
    check_same_length(**{"X": X.shape[0], "the feedback" if is_log else "y": len(y)})
    space = infer_space(X, y.actions if is_log else y, classes)
    if sample_weight is not None:
        sample_weight = check_sample_weight(sample_weight, len(y))
    return LocalRows(_counted(Block.of(X, y, space, sample_weight))), space


def _counted(block: Block) -> Block:
    if block.repeats is None or block.repeats.all():
        return block
    return block.take(np.flatnonzero(block.repeats))


def _check_chunked(
    estimator: Any,
    X: Any,
    feedback: Feedback,
    sample_weight: Any,
    classes: Array | None,
    reset: bool,
) -> tuple[Rows, ActionSpace]:
    if isinstance(X, Candidates) or np.ndim(X) != 2:
        raise ValueError(
            "With Dask arrays, X must be a matrix of rows by features. Compute the "
            "feedback to use it with Candidates."
        )
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    lengths = {"X": chunks.count_chunked_rows(X, "X"), "feedback": len(feedback)}
    if sample_weight is not None:
        lengths["sample_weight"] = len(sample_weight)
    check_same_length(**lengths)
    columns = chunks.align_chunks([X, sample_weight, *vars(feedback).values()])
    seen = chunks.reduce_chunks(
        chunks.delay_chunks(_check_chunk, columns), operator.or_
    )
    if classes is None:
        classes = np.array(sorted(seen))
    space = infer_space(X, feedback.actions, classes)
    return ChunkedRows(chunks.delay_chunks(partial(_block, space), columns)), space


def _check_chunk(
    first_row: int, X: Any, sample_weight: Any, actions: Array, *_: Any
) -> set[Any]:
    """Check what Feedback has not, and return the classes among the actions."""
    check_array(X, input_name="X", **_FEATURES)
    if sample_weight is not None:
        check_sample_weight(sample_weight, X.shape[0], first_row)
    return set(np.unique(actions).tolist())


def _block(
    space: ActionSpace, first_row: int, X: Any, sample_weight: Any, *columns: Any
) -> Block:
    X = check_array(X, ensure_all_finite=False, **_FEATURES)
    repeats = None if sample_weight is None else np.asarray(sample_weight, dtype=float)
    return _counted(Block.of(X, Feedback(*columns), space, repeats))
