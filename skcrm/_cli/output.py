"""Results on standard output, progress on standard error, and files to be written."""

import argparse
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from skcrm._base.formatting import printable


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    """Offer the result as JSON."""
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def print_result(as_json: bool, fields: dict[str, Any], lines: Iterable[str]) -> None:
    """Print a result for a program or for a person."""
    if as_json:
        print(json.dumps(fields, indent=2, allow_nan=False), flush=True)
    else:
        print("\n".join(map(printable, "\n".join(lines).split("\n"))), flush=True)


def say(message: str) -> None:
    """Print one line on standard error."""
    print(one_line(message), file=sys.stderr, flush=True)


def one_line(text: str) -> str:
    """Return a message on one line."""
    return printable(" ".join(line.strip() for line in text.splitlines()))


def check_target(target: Path | None, *others: Path | None) -> None:
    """Refuse, before any long work, a file that cannot or must not be written."""
    if target is None:
        return
    if any(other and target.resolve() == other.resolve() for other in others):
        raise ValueError(f"{target} is named twice. Write the output to another file.")
    if target.exists() and not target.is_file():
        raise ValueError(f"{target} is not a regular file. Name a file to write.")
    if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
        raise ValueError(
            f"Cannot write {target}: the folder {target.parent} does not exist or is "
            "read-only. Create it, or choose another."
        )
