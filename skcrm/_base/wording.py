"""Remedies that name what the caller can pass: an argument, or a command's flag."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_command = ContextVar("is_command", default=False)


@contextmanager
def command_line_wording() -> Iterator[None]:
    """Word the remedies within this block for a user of the command line."""
    token = _is_command.set(True)
    try:
        yield
    finally:
        _is_command.reset(token)


def advice(*, python: str, command: str) -> str:
    """Return the text that suits the caller. Call it when the message is built."""
    return command if _is_command.get() else python


def argument(name: str, value: str = "") -> str:
    """Return ``on_error="skip"`` or ``--on-error "skip"``, as suits the caller."""
    flag = f"--{name.replace('_', '-')} {value}".strip()
    return advice(python=f"{name}={value}", command=flag)
