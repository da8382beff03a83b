"""What a log holds beside the contexts."""

import operator
from typing import Any, NoReturn, Self

import numpy as np

from skcrm._base.typing import Array
from skcrm._data import chunks
from skcrm._data.checks import (
    check_actions,
    check_losses,
    check_propensities,
    check_row_weight,
    check_same_length,
)
from skcrm._data.indexing import index_of, row_key, warn_if_misaligned
from skcrm._data.known_propensities import logged_propensities

_COLUMNS = ("actions", "losses", "propensities", "row_weight")


class Feedback:
    """The actions, losses and propensities of a log, to be passed as `y`.

    It is checked once, holds read-only copies and is indexed by row, so searches,
    splitters and pipelines carry it without any configuration. Dask arrays are
    checked on the workers and stay there.

    Parameters
    ----------
    actions : array-like of shape (n_rows,) or (n_rows, n_labels)
        Numbers or strings, positions among a row's `Candidates`, or a 0/1 matrix
        for multilabel actions. Categories that are fractions or intervals become
        strings.
    losses : array-like of shape (n_rows,)
        Any real numbers; lower is better. Negate a reward.
    propensities : array-like of shape (n_rows,), float, mapping or data frame
        The probability, in (0, 1], with which the logged action was chosen. If the
        design fixes it, pass one number, a mapping from action to number, or a frame
        with a column for each action.
    row_weight : array-like of shape (n_rows,), default=None
        For a down-sampled log, 1 over the chance that the row was kept. It enters
        variances squared, unlike `sample_weight`, which means repeated rows.

    Attributes
    ----------
    actions, losses, propensities : ndarray
        The checked columns.
    row_weight : ndarray or None
        None for a log that was not down-sampled.

    Examples
    --------
    >>> from skcrm import Feedback
    >>> feedback = Feedback(["mail", "sms", "sms"], [0, -1, 0], [0.5, 0.25, 0.25])
    >>> feedback[1:].losses
    array([-1.,  0.])
    """

    # Pickles name the public path, so that they outlive a move of this file.
    __module__ = "skcrm"
    # The index of pandas columns, to be checked against that of X. It is no column,
    # so it stays out of vars() and of pickles.
    __slots__ = ("__dict__", "__weakref__", "_row_labels")

    actions: Array
    losses: Array
    propensities: Array
    row_weight: Array | None

    def __init__(
        self, actions: Any, losses: Any, propensities: Any, row_weight: Any = None
    ) -> None:
        columns = [actions, losses, propensities, row_weight]
        for name, column in zip(_COLUMNS[:3], columns, strict=False):
            if column is None:
                raise ValueError(
                    f"{name} is missing: a log needs actions, losses and propensities. "
                    "A uniform logger is never assumed; if yours was one, pass 1 over "
                    "the number of actions as the propensities."
                )
        chunks.refuse_frames(**dict(zip(_COLUMNS, columns, strict=True)))
        self._keep_index(**dict(zip(_COLUMNS, columns, strict=True)))
        columns[2] = logged_propensities(propensities, actions)
        if any(map(chunks.is_chunked, columns)):
            columns = _check_chunked(columns)
        else:
            columns = _check(0, *columns)
        if len(columns[1]) == 0:
            raise ValueError("The log has no rows. Pass at least one logged decision.")
        self.__setstate__(dict(zip(_COLUMNS, columns, strict=True)))

    @property
    def shape(self) -> tuple[int]:
        """The number of rows, as a tuple."""
        return (len(self),)

    @property
    def row_losses(self) -> Array:
        """One loss per row, however the log holds them."""
        return self.losses

    @property
    def row_propensities(self) -> Any:
        """The probability of each row's whole action, if the log holds it."""
        return self.propensities

    @property
    def is_certain(self) -> Array:
        """Where the logger had no choice."""
        return self.propensities == 1

    def _keep_index(self, **columns: Any) -> None:
        object.__setattr__(self, "_row_labels", warn_if_misaligned(**columns))

    def __len__(self) -> int:
        return len(self.losses)

    def __getitem__(self, key: Any) -> Self:
        rows = row_key(key)
        subset = object.__new__(type(self))
        subset.__setstate__(
            {k: None if v is None else v[rows] for k, v in vars(self).items()}
        )
        if (labels := index_of(self)) is not None:
            object.__setattr__(subset, "_row_labels", labels[rows])
        return subset

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        # Three dimensions make splitters use plain KFold, and make every step that
        # would take this for labels raise.
        if self.actions.ndim == 2 or chunks.is_chunked(self.actions):
            return np.zeros((len(self), 1, 1), dtype=dtype)
        # learning_curve gives the distinct values to partial_fit as its classes.
        return np.array(self.actions[:, None, None], dtype=dtype)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        for column in state.values():
            if isinstance(column, np.ndarray):
                column.flags.writeable = False
        vars(self).update(state)

    def __setattr__(self, name: str, value: Any = None) -> NoReturn:
        raise AttributeError("Feedback is immutable. Build a new one instead.")

    __delattr__ = __setattr__

    def __repr__(self) -> str:
        labels = f", {self.actions.shape[1]} labels" if self.actions.ndim == 2 else ""
        return f"<Feedback: {len(self)} rows{labels}>"


def as_feedback(
    y: Any, losses: Any, propensities: Any, kind: type[Feedback] = Feedback
) -> Feedback | None:
    """Return the feedback however it was passed, or None if there is only `y`."""
    if losses is None and propensities is None:
        return y if isinstance(y, Feedback) else None
    if isinstance(y, Feedback):
        raise ValueError(
            "Got a Feedback and also losses= or propensities=. Pass them only once."
        )
    return kind(y, losses, propensities)


def _check(
    first_row: int, actions: Any, losses: Any, propensities: Any, row_weight: Any
) -> list[Any]:
    columns = [
        check_actions(actions, first_row),
        check_losses(losses, first_row),
        check_propensities(propensities, first_row),
        None if row_weight is None else check_row_weight(row_weight, first_row),
    ]
    _check_lengths(columns)
    return columns


def _check_lengths(columns: list[Any]) -> None:
    check_same_length(
        **{
            name: chunks.count_chunked_rows(column, name)
            for name, column in zip(_COLUMNS, columns, strict=True)
            if column is not None
        }
    )


def _check_chunked(columns: list[Any]) -> list[Any]:
    _check_lengths(columns)
    columns = chunks.align_chunks(columns)
    chunks.reduce_chunks(chunks.delay_chunks(_count_checked, columns), operator.add)
    actions, *numbers = columns
    if actions.shape[1:] == (1,):
        actions = actions[:, 0]
    return [actions, *(c if c is None else c.ravel().astype(float) for c in numbers)]


def _count_checked(first_row: int, *columns: Any) -> int:
    return len(_check(first_row, *columns)[0])
