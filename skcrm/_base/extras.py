"""Import of optional packages."""

import importlib
from types import ModuleType
from typing import Any


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or say how to install the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which is not installed. "
            f'In a clone of skcrm, run: pip install ".[{extra}]"'
        ) from error


class LazyExtra:
    """Stands for an optional module, which is imported when it is first used."""

    def __init__(self, module: str, extra: str) -> None:
        self._names = module, extra

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Tools that inspect modules ask for these.
            raise AttributeError(name)
        return getattr(import_extra(*self._names), name)
