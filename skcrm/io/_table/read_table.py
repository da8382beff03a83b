"""Logs with a column for each field, from files, folders and data frames."""

from collections.abc import Mapping, Sequence
from typing import Any

from skcrm._base.parameters import check_number
from skcrm.io._table.roles import Roles, as_names
from skcrm.io._table.table_reader import TableReader


def read_table(
    source: Any,
    *,
    action: str | Sequence[str] | None = None,
    propensity: str | float | Mapping[Any, float] | None = None,
    loss: str | None = None,
    reward: str | None = None,
    features: Sequence[str] | None = None,
    categorical: Sequence[str] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    chunk_size: int | None = None,
    decision: str | None = None,
    position: str | None = None,
    marginal: str | float | None = None,
    continuous: bool = False,
) -> Any:
    """Read a log from a table. It needs the extra ``io``.

    The format, compression, separator and header are told from the content. Column
    names match in any letter case.

    Parameters
    ----------
    source : path-like, list of path-like, pandas DataFrame or polars DataFrame
        A CSV, TSV, Parquet, Feather, JSON Lines or ``.xlsx`` file, compressed or not;
        several files or a folder, whose ``key=value`` subfolders become columns; or a
        frame.
    action : str or list of str, default=None
        The column of actions, or the 0/1 columns of a multilabel action. In a long
        table, the 0/1 column that marks the chosen row. To read contexts alone, for
        prediction, pass None here and as `propensity`.
    propensity : str, float or mapping, default=None
        The column with the probability of the logged action. If that is known by
        design, one number for all rows, or a mapping from action to number.
    loss, reward : str, default=None
        The column of outcomes: exactly one of the two. A reward is negated.
    features : list of str, default=None
        The columns of `X`, in order. By default all the others.
    categorical : list of str, default=None
        Columns to read as text even if they look like numbers.
    decimal : {".", ","}, default=None
        The decimal mark. By default the cells tell, and doubt is an error.
    encoding : str, default=None
        Needed only if a file is not in UTF-8, UTF-16 or Windows-1252.
    chunk_size : int, default=None
        If given, return an iterator of ``(X, feedback)``, with this many rows each.
        The first chunk settles the columns, and which of them hold text. In a long
        table it counts decisions, whose rows must then be adjacent.
    decision : str, default=None
        For a long table, which has a row for each candidate: the column that tells
        which decision a row belongs to. The outcome and the propensity are read from
        the chosen row.
    position : str, default=None
        For a long table of rankings, in place of `action`: the column of each shown
        row's slot, from 1, which is empty in the other rows. Each shown row has its own
        outcome, and its `propensity` is conditional on the slots above.
    marginal : str or float, default=None
        With `position`, beside or in place of `propensity`: the column with the
        probability of that item in that slot, or one number for all.
    continuous : bool, default=False
        Whether the action is a number, such as a price. `propensity` is then a density.

    Returns
    -------
    X : pandas DataFrame or Candidates
        Numbers and text, with NaN at gaps. Parquet files and frames keep their types.
        A long table gives `Candidates` that hold such a frame, in the file's order.
    feedback : Feedback or None
        Actions are integers if all are written as such, and otherwise text. Those that
        a Parquet file or a frame stores as booleans stay so. In a long table they are
        positions among a decision's rows, from 0. `position` gives a `RankingFeedback`,
        and `continuous` a `ContinuousFeedback`.

    Examples
    --------
    >>> import pandas as pd
    >>> from skcrm.io import read_table
    >>> log = pd.DataFrame({"age": [31], "sent": ["sms"], "sale": [5], "p": ["25%"]})
    >>> X, feedback = read_table(log, action="sent", reward="sale", propensity="p")
    >>> list(X), feedback.losses, feedback.propensities
    (['age'], array([-5.]), array([0.25]))
    """
    check_number("chunk_size", chunk_size, 1, integer=True, options=[None])
    reader = TableReader(
        Roles.of(
            action,
            propensity,
            loss,
            reward,
            decision=decision,
            position=position,
            marginal=marginal,
            continuous=continuous,
        ),
        features=None if features is None else as_names(features),
        is_text=dict.fromkeys(as_names(categorical), True),
        decimal=decimal,
    )
    pairs = map(reader.read, reader.sheets(source, encoding, chunk_size))
    return pairs if chunk_size else next(pairs)
