"""From the arguments of `fit` and `predict` to checked rows."""

import operator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

from skcrm._base.typing import Array, Matrix
from skcrm._data import BanditLog, Feedback, as_feedback, chunks
from skcrm._data.blocks import Blocks, DaskBlocks, LocalBlocks
from skcrm._data.candidates import features_of, with_features
from skcrm._data.checks import check_actions, check_same_length, check_sample_weight
from skcrm._data.encoding.numeric_frames import naming_columns, warn_of_categories
from skcrm._data.indexing import count_rows, warn_if_misaligned
from skcrm._optim.block import Block
from skcrm._spaces import ActionSpace, infer_kind, infer_space, space_named

_FEATURES: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


def check_contexts(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Return `X` as floats, and record or check the estimator's feature names."""
    chunks.refuse_lazy(X, "X")
    with naming_columns(features_of(X), "X"):
        features = validate_data(estimator, features_of(X), reset=reset, **_FEATURES)
    if reset:
        warn_of_categories(features_of(X), "X")
    return with_features(X, features)


def fitted_space(estimator: Any, X: Any) -> ActionSpace:
    """Return the space in which a fitted estimator acts on `X`."""
    kind: Any = space_named(estimator.action_space_)
    kind.check_contexts(X)
    return kind.restore(X, estimator.classes_)


def check_chunked_contexts(estimator: Any, X: Any, *, reset: bool) -> None:
    """Check all of `X` that can be told without computing it."""
    if not chunks.is_chunked(X):
        chunks.refuse_lazy(X, "X")
    if features_of(X) is not X or np.ndim(X) != 2:
        raise ValueError(
            "With Dask arrays, X must be a matrix of rows by features. Compute the "
            "feedback to use it with Candidates."
        )
    validate_data(estimator, X, reset=reset, skip_check_array=True)


def check_chunk_features(X: Any) -> Matrix:
    """Return one chunk of `X` as finite floats."""
    return check_array(X, input_name="X", ensure_min_samples=0, **_FEATURES)


def unpack_log(
    X: Any,
    y: Any,
    losses: Any,
    propensities: Any,
    actions: Any,
    kind: type[Feedback] = Feedback,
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
        return X.X, kind(X.actions, X.losses, X.propensities)
    if y is not None and actions is not None:
        raise ValueError("y and actions= are the same argument. Pass only one of them.")
    y = y if actions is None else actions
    feedback = as_feedback(y, losses, propensities, kind)
    if feedback is None:
        return X, y
    warn_if_misaligned(X=X, feedback=feedback)
    return X, feedback


def check_rows(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    *,
    classes: Array | None = None,
    reset: bool = True,
) -> tuple[Blocks, ActionSpace]:
    """Check contexts with their Feedback or true labels; leave out rows of weight 0."""
    _require_y(estimator, y)
    is_log = isinstance(y, Feedback)
    if chunks.is_chunked(X) or chunks.is_chunked(y.losses if is_log else y):
        return _check_chunked(estimator, X, y, sample_weight, classes, reset)
    X = check_contexts(estimator, X, reset=reset)
    y = check_targets(estimator, X, y)
    space = infer_space(X, y, classes).compact()
    if sample_weight is not None:
        sample_weight = check_sample_weight(sample_weight, len(y))
    return LocalBlocks(_encode(X, y, space, sample_weight)), space


def check_targets(estimator: Any, X: Any, y: Any) -> Any:
    """Return the Feedback or the checked true labels, one for each row of `X`."""
    _require_y(estimator, y)
    is_log = isinstance(y, Feedback)
    y = y if is_log else _check_labels(y)
    check_same_length(**{"X": count_rows(X), "the feedback" if is_log else "y": len(y)})
    if (learner := infer_kind(X, y).learner) and is_classifier(estimator):
        raise ValueError(
            f"{type(estimator).__name__} cannot learn from a {type(y).__name__}. Use "
            f"{learner}."
        )
    return y


def _require_y(estimator: Any, y: Any) -> None:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is "
            "None."
        )


def _check_labels(y: Any) -> Array:
    labels = check_actions(y, name="y")
    if not sparse.issparse(y) and np.shape(np.asarray(y))[1:] == (1,):
        column_or_1d(np.asarray(y), warn=True)
    return labels


def _encode(X: Any, y: Any, space: ActionSpace, repeats: Array | None) -> Block:
    block = Block.of(X, y, space, repeats)
    if block.is_sparse and not block.features.has_canonical_format:
        # The columns' ranges are read off the stored values, so each must be whole.
        block.features = block.features.copy()
        block.features.sum_duplicates()
    if repeats is None or repeats.all():
        return block
    return block.take(np.flatnonzero(repeats))


def _check_chunked(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    classes: Array | None,
    reset: bool,
) -> tuple[Blocks, ActionSpace]:
    check_chunked_contexts(estimator, X, reset=reset)
    if isinstance(y, Feedback):
        targets = list(vars(y).values())
    elif chunks.is_chunked(y):
        targets = [y[:, 0] if y.shape[1:] == (1,) else y]
    else:
        targets = [_check_labels(y)]
    n_rows = chunks.count_chunked_rows(X, "X")
    lengths = {"X": n_rows, "y": chunks.count_chunked_rows(targets[0], "y")}
    if chunks.is_chunked(sample_weight):
        lengths["sample_weight"] = len(sample_weight)
    elif sample_weight is not None:
        sample_weight = check_sample_weight(sample_weight, n_rows)
    check_same_length(**lengths)
    columns = chunks.align_chunks([X, sample_weight, *targets])
    seen = chunks.reduce_chunks(
        chunks.delay_chunks(_check_chunk, columns), operator.or_
    )
    if classes is None:
        classes = np.array(sorted(seen))
    space = infer_space(X, targets[0], classes).compact()
    return DaskBlocks(chunks.delay_chunks(partial(_block, space), columns)), space


def _check_chunk(
    first_row: int, X: Any, sample_weight: Any, y: Array, *_: Any
) -> set[Any]:
    """Check what Feedback has not, and return the classes among the actions."""
    check_chunk_features(X)
    if sample_weight is not None:
        check_sample_weight(sample_weight, X.shape[0], first_row)
    return set(np.unique(check_actions(y, first_row, "y")).tolist())


def _block(
    space: ActionSpace, first_row: int, X: Any, sample_weight: Any, *targets: Any
) -> Block:
    X = check_array(X, ensure_all_finite=False, **_FEATURES)
    y = Feedback(*targets) if len(targets) > 1 else check_actions(targets[0])
    repeats = None if sample_weight is None else np.ravel(sample_weight).astype(float)
    return _encode(X, y, space, repeats)
