"""The paper's Figure 1: the test loss as the log grows."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from skcrm._base.extras import import_extra
from skcrm._base.files import atomic_path
from skcrm._experiments.paper_tables import markdown
from skcrm._experiments.protocol import CRF, H0, NORM_POEM, POEM, Outcome, run_once
from skcrm._experiments.sets import LabelledSet

_METHODS = (H0, POEM, NORM_POEM)


def replay_counts(largest: int) -> list[int]:
    """Return the powers of two up to `largest`."""
    return [2**power for power in range(largest.bit_length())]


def run_replays(
    data: LabelledSet, counts: list[int], n_jobs: int | None
) -> Iterator[tuple[int, dict[str, Outcome]]]:
    """Yield the outcomes at each replay count, all under the same logger."""
    for count in counts:
        run = run_once(data, _METHODS, seed=0, replay_count=count, n_jobs=n_jobs)
        yield count, dict(run)


def write_replays(curve: Mapping[int, Mapping[str, Outcome]]) -> str:
    """Return the figure's numbers as Markdown."""
    rows = [
        [str(count), *(f"{run[method].loss:.3f}" for method in _METHODS)]
        for count, run in curve.items()
    ]
    table = markdown(["Replays", *_METHODS], rows)
    return (
        f"Figure 1. Expected Hamming loss against the replay count, one run\n\n{table}"
    )


def draw_replays(
    curve: Mapping[int, Mapping[str, Outcome]], skyline: Outcome, name: str, path: Path
) -> None:
    """Save the figure, in the format that the file's ending names."""
    figure = import_extra("matplotlib.figure", "plot").Figure(
        figsize=(6.4, 4), layout="constrained"
    )
    ax = figure.subplots()
    counts = list(curve)
    for method, marker in [(POEM, "s"), (NORM_POEM, "o")]:
        losses = [run[method].loss for run in curve.values()]
        ax.plot(counts, losses, marker=marker, label=method)
    logger = curve[counts[0]][H0]
    ax.axhline(logger.loss, color="grey", linestyle="--", label=H0)
    ax.axhline(logger.greedy_loss, color="grey", linestyle=":", label="greedy h0")
    ax.axhline(skyline.greedy_loss, color="black", label=f"greedy {CRF} (true labels)")
    ax.set_xscale("log", base=2)
    ax.set_xticks(counts, labels=map(str, counts))
    ax.set(xlabel="Replay count", ylabel="Expected Hamming loss", title=name)
    figure.legend(loc="outside lower center", ncols=5, frameon=False, fontsize="small")
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=110)
