"""What a later file has that a saved model does not know, or knows too well."""

import warnings
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data import Feedback
from skcrm._data.candidates import features_of
from skcrm._spaces import infer_space
from skcrm.io._faults import show
from skcrm.io._log.log import Log
from skcrm.io._log.options import name_files
from skcrm.io._log.recipe import Recipe, digest, has_recipe, recipe_of
from skcrm.io._table import cells as _cells
from skcrm.io._table.arrow import pa


class UnseenCategories:
    """Counts the categories that a model never saw, and reports them at the end."""

    def __init__(self, model: Any) -> None:
        self.known = recipe_of(model)["known"] if has_recipe(model) else {}
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, X: Any) -> "UnseenCategories":
        """Count the unseen values in these rows."""
        for name, known in self.known.items():
            values = features_of(X)[name].fillna("")
            if len(unseen := values[~values.isin(known)]):
                self.counts[name].update(unseen.value_counts().to_dict())
        return self

    def report(self) -> dict[str, dict[str, int]]:
        """Warn once for each column, and return the counts of its values."""
        for name, counts in self.counts.items():
            warnings.warn(
                f"Column {show(name)} has values that the model did not learn from, "
                f"in {describe_counts(counts)}. They count as no known category or, "
                "if the rarest ones are pooled, as one of those.",
                stacklevel=2,
            )
        return {name: dict(counts) for name, counts in self.counts.items()}


def report_unknown_actions(log: Log, model: Any) -> dict[str, int]:
    """Warn of the logged actions that the model lacks, and return their counts."""
    if not hasattr(model, "classes_"):
        return {}
    logged = infer_space(log.X, log.feedback).single_actions
    if not (unknown := set(logged) - set(model.classes_.tolist())):
        return {}
    counts = Counter(str(a) for a in log.feedback.actions.tolist() if a in unknown)
    warnings.warn(
        "The log has actions that the model does not know, in "
        f"{describe_counts(counts)}. It never takes them. If they are its own "
        "under other names, rename them in the log.",
        stacklevel=2,
    )
    return dict(counts)


def respell_actions(feedback: Feedback, classes: Array | None) -> Feedback:
    """Spell actions as in `classes`, if those are all distinct numbers.

    Saving a table again turns 0.10 into 0.1, and 0 into 0.0.
    """
    if feedback.actions.dtype.kind != "O" or classes is None:
        return feedback
    values = _values(classes)
    known = dict(zip(values.tolist(), classes.tolist(), strict=True))
    # Beyond 2**53, different ids may share a float.
    if len(known) < len(classes) or not (np.abs(values) < 2**53).all():
        return feedback
    spellings, codes = np.unique(feedback.actions, return_inverse=True)
    for i, value in enumerate(_values(spellings).tolist()):
        if spellings[i] not in classes:
            spellings[i] = known.get(value, spellings[i])
    return Feedback(spellings[codes], feedback.losses, feedback.propensities)


def describe_own_log(source: Any, feedback: Any, recipe: Recipe) -> str | None:
    """Say so if this is the log that a model learned from, perhaps grown since."""
    if digest(feedback[: recipe["n_rows"]]) != recipe["digest"]:
        return None
    return (
        f"The first {recipe['n_rows']:,} rows of {name_files(source)} are those that "
        "the model learned from, so the verdict flatters it. Use only later rows."
    )


def describe_counts(counts: Counter[str]) -> str:
    """Say in how many rows some values stand, and name the commonest."""
    values = [show(value) for value, _ in counts.most_common(5)]
    values += [f"and {len(counts) - 5:,} more"] * (len(counts) > 5)
    return f"{counts.total():,} of the rows: {', '.join(values)}"


def _values(texts: Array) -> Array:
    """Return the numbers that texts stand for, with NaN for the others."""
    cells = _cells.tidy(pa.array(texts))
    readings = (_cells.read_numbers(cells, mark) for mark in ".,")
    return min(readings, key=lambda numbers: numbers.is_bad.sum()).values
