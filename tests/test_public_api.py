"""The public names and signatures are those in public_api.txt.

After an intended change, run ``python -m tests.test_public_api`` to record it.
"""

import importlib
import inspect
import pkgutil
import subprocess
import sys
from pathlib import Path

import skcrm

SNAPSHOT = Path(__file__).with_name("public_api.txt")


def public_objects():
    """Return what the modules without a leading underscore export, by full name."""
    names = [module.name for module in pkgutil.iter_modules(skcrm.__path__)]
    modules = ["skcrm", *(f"skcrm.{name}" for name in names if name[0] != "_")]
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(importlib.import_module, modules)
        for name in sorted(module.__all__)
    }


def signature(function):
    """Return the arguments and defaults. Annotations print differently by version."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


def describe(name, value):
    if not inspect.isclass(value):
        yield f"{name}{signature(value)}"
    elif issubclass(value, Warning):
        yield f"{name}: {value.__base__.__name__}"
    else:
        yield f"{name}{signature(value)}"
        for attribute, member in inspect.getmembers(value):
            function = getattr(member, "fget", member)
            module = getattr(function, "__module__", None) or ""
            if attribute[0] != "_" and module.startswith("skcrm"):
                arguments = signature(member) if callable(member) else ""
                yield f"{name}.{attribute}{arguments}"


def describe_all():
    return [line for item in public_objects().items() for line in describe(*item)]


def test_names_and_signatures_are_unchanged():
    assert describe_all() == SNAPSHOT.read_text(encoding="utf-8").splitlines()


def test_importing_needs_no_extra():
    modules = {name.rpartition(".")[0] for name in public_objects()} | {"skcrm._cli"}
    extras = [
        "dask",
        "distributed",
        "matplotlib",
        "pandas",
        "polars",
        "pyarrow",
        "tqdm",
    ]
    code = f"""
import sys

class Absent:
    def find_spec(self, name, *_):
        if name in {extras}:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
import {", ".join(modules)}
"""
    subprocess.run([sys.executable, "-c", code], check=True)


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(describe_all()) + "\n", encoding="utf-8")
