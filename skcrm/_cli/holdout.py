"""The rows that `learn` keeps back to judge its policy."""

import argparse
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._cli.logs import Log
from skcrm._cli.times import read_times
from skcrm.io._table import cells as _cells
from skcrm.io._table.header import find_column


def hold_out(args: argparse.Namespace, log: Log) -> tuple[Array, Array | None]:
    """Return a mask of the held-out rows, and each row's group if there are groups."""
    n_rows = len(log.feedback)
    rng = np.random.default_rng(args.seed)
    groups = None
    if args.time:
        cells = _filled(log, args.time)
        order = read_times(log.sheet, args.time, cells, log.decimal or ".")
    elif args.group:
        groups = _filled(log, args.group).dictionary_encode().indices.to_numpy()
        order = rng.permutation(groups.max() + 1)[groups]
    else:
        order = rng.permutation(n_rows)
    # The cut falls between two values, so that neither a group nor a moment is split.
    values, counts = np.unique(order, return_counts=True)
    if len(values) < 2:
        unit = "times" if args.time else "groups" if args.group else "rows"
        raise ValueError(f"To hold some out, {args.log} needs at least two {unit}.")
    n_held = n_rows - counts.cumsum()[:-1]
    return order > values[np.abs(n_held - args.holdout * n_rows).argmin()], groups


def _filled(log: Log, name: str) -> Any:
    sheet = log.sheet
    cells = _cells.tidy(sheet.columns[find_column(name, sheet.names, sheet.source)])
    if cells.null_count:
        row = cells.is_null().index(True).as_py()
        sheet.refuse(row, name, "the cell is empty. Fill it in, or remove the row.")
    return cells
