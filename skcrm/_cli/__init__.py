"""The command line: a thin layer over the library, with one module a subcommand.

Each module has ``add_parser(subparsers)``, which sets ``run(args)`` as a default.
`run` returns an exit status, or None for success.
"""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NoReturn

import skcrm
from skcrm._cli import reproduce

_COMMANDS: tuple[ModuleType, ...] = (reproduce,)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"skcrm: error: {_one_line(message)} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return 0 on success, and 2 after one line about bad input."""
    try:
        args = _make_parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = args.run(args) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader left, as `head` does. Python would fail again on its last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (ValueError, OSError, ImportError) as error:
        print(f"skcrm: error: {_one_line(_describe(error))}", file=sys.stderr)
        return 2
    return status


def _make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="skcrm", description="Learn and judge policies from logged decisions."
    )
    parser.add_argument(
        "--version", action="version", version=f"skcrm {skcrm.__version__}"
    )
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(subparsers)
    return parser


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return str(error)


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    print(f"skcrm: warning: {_one_line(str(message))}", file=sys.stderr)


def _one_line(text: str) -> str:
    return " ".join(line.strip() for line in text.splitlines())
