"""The paper's Tables 1 to 4 for one data set, as Markdown."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import stats

from skcrm._experiments.protocol import (
    CRF,
    CV,
    H0,
    IPS,
    NORM_IPS,
    NORM_POEM,
    NORM_POEM_POSITIVE,
    POEM,
    POEM_POSITIVE,
    STACK,
    Outcome,
)

#: Each method's outcomes, one a run, in the same order of runs.
Results: TypeAlias = Mapping[str, Sequence[Outcome]]

_SIGNIFICANCE = 0.05


class Table(NamedTuple):
    """The methods that a table needs, and how to write it."""

    methods: tuple[str, ...]
    write: Callable[[Results], str]


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Lay out a table that also reads well in a terminal."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(
        "| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines
    )


def paired_p_value(better: Sequence[Outcome], worse: Sequence[Outcome]) -> float:
    """Return the one-tailed paired t-test's p-value that `better` has less loss."""
    gains = np.array([w.loss - b.loss for b, w in zip(better, worse, strict=True)])
    if np.ptp(gains) == 0:  # The test is undefined without any spread.
        return float(gains[0] <= 0)
    return float(stats.ttest_1samp(gains, 0, alternative="greater").pvalue)


def _table_1(results: Results) -> str:
    greedy = [run._replace(loss=run.greedy_loss) for run in results[H0]]
    methods = [H0, "greedy h0", IPS, POEM, NORM_IPS, NORM_POEM, CRF]
    return _paragraphs(
        "Table 1. Hamming loss on the test set",
        _losses({**results, "greedy h0": greedy}, methods),
        _t_test(results, NORM_POEM, POEM),
    )


def _table_2(results: Results) -> str:
    methods = {
        "POEM, losses > 0": POEM_POSITIVE,
        "POEM, losses < 0": POEM,
        "Norm-POEM, losses > 0": NORM_POEM_POSITIVE,
        "Norm-POEM, losses < 0": NORM_POEM,
    }
    renamed = {label: results[method] for label, method in methods.items()}
    return _paragraphs(
        "Table 2. Propensity overfitting, by the sign of the translated losses",
        _figures(renamed, {"Mean weight": "mean_weight", "Expected loss": "loss"}),
    )


def _table_3(results: Results) -> str:
    return _paragraphs(
        "Table 3. Without and with the variance penalty",
        _losses(results, [NORM_IPS, NORM_POEM]),
        _t_test(results, NORM_POEM, NORM_IPS),
    )


def _table_4(results: Results) -> str:
    rows = [
        [method, f"{np.mean([run.seconds for run in results[method]]):.2f}"]
        for method in (POEM, NORM_POEM, CRF)
    ]
    return _paragraphs(
        "Table 4. Time of one fit, averaged over the settings tried",
        markdown(["Method", "Seconds"], rows),
    )


def _beyond(results: Results) -> str:
    return _paragraphs(
        "Beyond the paper: the same logs, with no settings",
        _losses(results, [H0, CV, STACK, CRF]),
    )


TABLES = {
    "table1": Table((H0, IPS, POEM, NORM_IPS, NORM_POEM, CRF), _table_1),
    "table2": Table((POEM_POSITIVE, POEM, NORM_POEM_POSITIVE, NORM_POEM), _table_2),
    "table3": Table((NORM_IPS, NORM_POEM), _table_3),
    "table4": Table((POEM, NORM_POEM, CRF), _table_4),
    "cv": Table((H0, CV, STACK, CRF), _beyond),
}


def _losses(results: Results, methods: Sequence[str]) -> str:
    columns = {"Expected loss": "loss", "Greedy loss": "greedy_loss"}
    return _figures({method: results[method] for method in methods}, columns)


def _figures(results: Results, columns: Mapping[str, str]) -> str:
    rows, notes = [], []
    for method, runs in results.items():
        cells = [[getattr(run, field) for run in runs] for field in columns.values()]
        rows.append([method, *map(_mean_and_error, cells)])
        if blind := sum(not run.judged for run in runs):
            notes.append(
                f"{method}: in {blind} of {len(runs)} runs no setting overlapped with "
                "the held-out log, so the first setting stands."
            )
    return _paragraphs(markdown(["Method", *columns], rows), *notes)


def _mean_and_error(values: Sequence[float]) -> str:
    error = f" +/- {stats.sem(values):.3f}" if np.ptp(values) > 1e-9 else ""
    return f"{np.mean(values):.3f}{error}"


def _t_test(results: Results, better: str, worse: str) -> str:
    if len(results[better]) < 2:
        return ""
    p_value = paired_p_value(results[better], results[worse])
    verdict = "significant" if p_value < _SIGNIFICANCE else "not significant"
    return (
        f"{better} below {worse}: p = {p_value:.2g}, {verdict} at {_SIGNIFICANCE} "
        "(one-tailed paired t-test)."
    )


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
