"""``skcrm predict``: actions and their propensities, as the start of the next log."""

import argparse
import csv
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from skcrm._base.files import atomic_path
from skcrm._base.parameters import check_number
from skcrm._base.typing import Array
from skcrm._cli import flags
from skcrm._cli.features import Unseen
from skcrm._cli.logs import Log, read_like
from skcrm._cli.models import MODEL_HELP, load_model
from skcrm._cli.output import check_target, say
from skcrm._spaces.policy import sample_actions
from skcrm.io._table import cells as _cells
from skcrm.io._table.column_reader import holds_numbers
from skcrm.io._table.header import matches

_CHUNK_SIZE = 20_000
_NOT_CSV = (
    ".parquet",
    ".json",
    ".jsonl",
    ".xlsx",
    ".gz",
    ".bz2",
    ".xz",
    ".zip",
    ".zst",
)


def add_parser(subparsers: Any) -> None:
    """Add the subcommand."""
    parser = subparsers.add_parser(
        "predict",
        help="choose actions with a saved model",
        description="Write a CSV with an action and its propensity for each row. A "
        "table's columns come along, so that adding the outcome makes it a log.",
    )
    parser.add_argument("model", type=Path, metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("log", type=Path, metavar="FILE", help="the contexts")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="CSV", help="default: standard output"
    )
    parser.add_argument(
        "--sample",
        action="store_true",
        help="draw from the policy, so that the next log can be learned from "
        "(default: the most likely action, with propensity 1)",
    )
    parser.add_argument(
        "--epsilon",
        type=float,
        metavar="E",
        help="with --sample, the chance of a uniform draw (default: 0)",
    )
    parser.add_argument(
        "--seed", type=int, metavar="N", help="repeat the draws (default: fresh ones)"
    )
    flags.add_file_flags(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    """Write the decisions, chunk by chunk."""
    _check_flags(args)
    model, recipe = load_model(args.model)
    unseen = Unseen(model, recipe)
    rng = np.random.RandomState(args.seed)
    is_tsv = args.output is not None and args.output.suffix.lower() == ".tsv"
    with _open_output(args.output) as file:
        writer = None
        for log in read_like(args, recipe, feedback=False, chunk_size=_CHUNK_SIZE):
            unseen.add(log.X)
            if args.sample:
                decisions = sample_actions(
                    model, log.X, epsilon=args.epsilon or 0.0, random_state=rng
                )
            else:
                decisions = model.predict(log.X), np.ones(log.X.shape[0])
            writer = writer or _Writer(file, log, is_tsv)
            writer.write(log, *decisions)
    unseen.report()


def _check_flags(args: argparse.Namespace) -> None:
    if not args.sample and (args.epsilon is not None or args.seed is not None):
        raise ValueError("--epsilon and --seed concern random draws. Add --sample.")
    check_number("--epsilon", args.epsilon, 0, 1, brackets="[]", options=[None])
    check_number("--seed", args.seed, 0, 2**32, integer=True, options=[None])
    check_target(args.output, args.log, args.model)
    if args.output and args.output.suffix.lower() in _NOT_CSV:
        raise ValueError(
            f"The output is plain text: end {args.output} in .csv or .tsv."
        )


@contextmanager
def _open_output(path: Path | None) -> Iterator[TextIO]:
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        yield sys.stdout
    else:
        with atomic_path(path) as scratch, open(scratch, "w", encoding="utf-8") as file:
            yield file


class _Writer:
    """Writes the input's cells as they came, in its own separator and decimal mark."""

    def __init__(self, file: TextIO, first: Log, is_tsv: bool) -> None:
        recipe, sheet = first.recipe, first.sheet
        added = [
            *recipe.get("action", ["action"]),
            recipe.get("propensity", "propensity"),
        ]
        # Where the model's columns show no mark, that of its log is the likeliest.
        takes_commas = sheet is not None and sheet.separator not in (",", None)
        earlier = recipe.get("decimal") if takes_commas else None
        self.decimal = first.decimal or earlier or "."
        self.known = [] if sheet is None else sheet.names
        self.kept = list(range(len(self.known)))
        separator = "," if sheet is None or sheet.separator != ";" else ";"
        if sheet is not None:
            # An old outcome beside a new action would be a false log.
            stale = [*added, recipe["loss"] or recipe["reward"]]
            if old := [i for name in stale for i in matches(name, sheet.names)]:
                names = ", ".join(sheet.names[i] for i in old)
                say(f"Not copied, as they belong to earlier decisions: {names}")
                self.kept = [i for i in self.kept if i not in old]
        self.rows = csv.writer(
            file, delimiter="\t" if is_tsv else separator, lineterminator="\n"
        )
        copied = ["line"] if sheet is None else [self.known[i] for i in self.kept]
        self.rows.writerow(map(_cells.escape, copied + added))

    def write(self, log: Log, actions: Array, propensities: Array) -> None:
        columns = [log.lines] if log.sheet is None else self._copy(log.sheet)
        for column in actions.reshape(len(actions), -1).T.tolist():
            columns.append([_cells.escape(str(action)) for action in column])
        chances = (repr(p).replace(".", self.decimal) for p in propensities.tolist())
        self.rows.writerows(zip(*columns, chances, strict=True))

    def _copy(self, sheet: Any) -> list[Any]:
        columns = sheet.columns
        if sheet.names != self.known:  # JSON objects differ in their keys.
            for name in sorted(set(sheet.names) - set(self.known)):
                raise ValueError(
                    f"{sheet.source} has the key {name!r} only after its first "
                    f"{_CHUNK_SIZE:,} rows. Add it to the first row, as null."
                )
            by_name = dict(zip(sheet.names, columns, strict=True))
            columns = [by_name.get(name) for name in self.known]
        return [self._cells_of(columns[i], self.known[i], sheet) for i in self.kept]

    def _cells_of(self, column: Any, name: str, sheet: Any) -> list[str]:
        if column is None:
            return [""] * len(sheet.places)
        texts = _cells.tidy(column).fill_null("").to_pylist()
        is_number = holds_numbers(column)
        if is_number or name in sheet.pointed:
            texts = [text.replace(".", self.decimal) for text in texts]
        return texts if is_number else list(map(_cells.escape, texts))
