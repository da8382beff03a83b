"""VW and DSJSON files, whose features are hashed names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from skcrm.io._formats import tell_format
from skcrm.io._log.log import Log
from skcrm.io._log.options import Options, name_files
from skcrm.io._log.recipe import Recipe
from skcrm.io._table.several_files import find_files
from skcrm.io._vw.collector import Chunk, Collector, Decision
from skcrm.io._vw.dsjson import dsjson_decisions
from skcrm.io._vw.vw_text import vw_decisions


def format_of(source: Any, *, expect_vw: bool = False) -> str:
    """Return "table", "vw" or "dsjson" for a file, or the first of several."""
    return tell_format(Path(next(iter(find_files(source)))), expect_vw=expect_vw)


def read_new_hashed(source: Any, options: Options, kind: str) -> Log:
    """Read a log, and work out its recipe. The kind "vw" is "cb" or "cb_adf"."""
    n_bits = 18 if options.n_bits is None else options.n_bits
    recipe = {"format": kind, "n_bits": n_bits, "n_actions": options.n_actions}
    collector = _collector(source, options, recipe)
    ((X, feedback, _),) = _chunks(source, collector, kind)
    if kind != "dsjson":
        # Blocks give Candidates of no fixed width, and lists of actions a fixed one.
        width = getattr(X, "width", 0)
        recipe["format"] = "cb_adf" if width is None else "cb"
        recipe["n_actions"] = width - 1 if width else None
    return Log(X, feedback, recipe, skipped=collector.faults.counts)


def read_later_hashed(source: Any, options: Options, recipe: Recipe) -> Log:
    """Read a log into the columns that a model with this recipe knows."""
    collector, kind = _prepare_later(source, options, recipe)
    ((X, feedback, _),) = _chunks(source, collector, kind)
    return Log(X, feedback, recipe, skipped=collector.faults.counts)


def read_hashed_contexts(
    source: Any, options: Options, recipe: Recipe, size: int
) -> Iterator[Chunk]:
    """Read the contexts alone, in chunks."""
    settings = {"feedback": False, "chunk_size": size}
    return _chunks(source, *_prepare_later(source, options, recipe, **settings))


def _prepare_later(
    source: Any, options: Options, recipe: Recipe, **settings: Any
) -> tuple[Collector, str]:
    kind, found = recipe["format"], format_of(source, expect_vw=True)
    if found == "table" or (found == "dsjson" and kind == "cb"):
        raise ValueError(
            f"The model learned from a {kind} file, but {name_files(source)} has no "
            "such rows. Pass a file of that format."
        )
    if kind != "cb":  # The two formats with candidates give the same columns.
        kind = "dsjson" if found == "dsjson" else "cb_adf"
    settings |= {
        "remedy_for_lists": "The model takes no lists: learn it with --n-actions.",
        "remedy_for_format": "use a model that learned from a cb_adf file",
    }
    return _collector(source, options, recipe, **settings), kind


def _collector(source: Any, options: Options, recipe: Recipe, **more: Any) -> Collector:
    sizes = {"n_bits": recipe["n_bits"], "n_actions": recipe["n_actions"]}
    return Collector(str(source), on_error=options.on_error or "raise", **sizes, **more)


def _chunks(source: Any, collector: Collector, kind: str) -> Iterator[Chunk]:
    return collector.chunks(_decisions(source, collector, kind))


def _decisions(source: Any, collector: Collector, kind: str) -> Iterator[Decision]:
    adf = {"cb": False, "cb_adf": True}.get(kind)
    for path in find_files(source):
        collector.faults.name = path
        if kind == "dsjson":
            yield from dsjson_decisions(path, collector)
        else:
            yield from vw_decisions(path, collector, adf)
    collector.faults.name = name_files(source)
