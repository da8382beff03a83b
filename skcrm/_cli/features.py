"""Which of a table's columns are features, and how they become numbers."""

import re
import warnings
from collections import Counter, defaultdict
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skcrm._cli.output import list_commonest
from skcrm.io._faults import show
from skcrm.io._table.header import UNNAMED

_MAX_CATEGORIES = 1000
# In fewer rows than this, an honest feature may well never repeat.
_ENOUGH_ROWS = 20
_DATE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?([T ].*)?"
    r"|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})([T ,].*)?"
    r"|(\w{3},? )?(\d\d?[ -][^\W\d]{3,9}\.?[ -]|[^\W\d]{3,9}\.? \d\d?,? )\d{2,4}\b.*"
    r"|\d\d?:\d\d:\d\d.*"
)


def is_id_name(name: str) -> bool:
    """Tell whether a name is like id, user_id or sessionId."""
    return _words(name)[-1] in ("id", "uid", "uuid", "guid", "userid", "eventid")


def reason_in_name(name: str) -> str | None:
    """Say why a column with this name is no feature, if it is none."""
    words = _words(name)
    if name.startswith(UNNAMED) or words in (["index"], ["idx"], ["row"], [""]):
        return "index"
    if words[-1] in ("timestamp", "datetime", "date", "ts", "at"):
        return "timestamp"
    return "id" if is_id_name(name) else None


def reason_in_values(name: str, column: Any, is_text: bool) -> str | None:
    """Say why a column with these values is no feature, if it is none."""
    filled = column.dropna()
    if filled.empty:
        return "empty"
    is_long = len(filled) >= _ENOUGH_ROWS
    if is_text:
        values = filled.unique()
        sample = values[:1000]
        if np.mean([bool(_DATE.fullmatch(value)) for value in sample]) > 0.9:
            return "timestamp"
        is_id = is_long and len(values) > len(filled) / 2
        return "id or free text: most values differ" if is_id else None
    numbers = np.sort(filled.to_numpy())
    if is_long and (np.diff(numbers) == 1).all():
        return "index"
    is_timed = {"time", "timestamp", "epoch", "unix", "created"} & set(_words(name))
    # Seconds since 1970 passed this in 1973.
    return "timestamp" if is_timed and numbers[0] > 1e8 else None


def make_encoder(recipe: dict[str, Any]) -> ColumnTransformer:
    """Return the step that fills gaps, scales numbers and encodes categories."""
    fill = SimpleImputer(
        strategy="median", add_indicator=True, keep_empty_features=True
    )
    encode = OneHotEncoder(handle_unknown="warn", max_categories=_MAX_CATEGORIES)
    return ColumnTransformer(
        [
            ("numbers", make_pipeline(fill, StandardScaler()), recipe["numbers"]),
            ("categories", encode, recipe["categories"]),
        ]
    )


class Unseen:
    """Counts the categories that a model never saw, and reports them at the end."""

    def __init__(self, model: Any, recipe: dict[str, Any]) -> None:
        self.known, self.rare = {}, {}
        if names := recipe.get("categories"):
            encoder = model["encoder"].named_transformers_["categories"]
            self.known = dict(zip(names, encoder.categories_, strict=True))
            self.rare = dict(zip(names, encoder.infrequent_categories_, strict=True))
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        # The encoder's own warning names neither the column nor the value. The
        # filter ends with the command.
        warnings.filterwarnings("ignore", "Found unknown categories", UserWarning)

    def add(self, X: Any) -> None:
        """Count the unseen values in these rows."""
        for name, known in self.known.items():
            unseen = X[name][~X[name].isin(known)].fillna("")
            if len(unseen):
                self.counts[name].update(unseen.value_counts().to_dict())

    def report(self) -> dict[str, dict[str, int]]:
        """Warn once a column, and return the counts of its values."""
        for name, counts in self.counts.items():
            has_rare = self.rare[name] is not None
            fate = "one of the rarest categories" if has_rare else "no known category"
            warnings.warn(
                f"Column {show(name)} has values that the model did not learn from, "
                f"in {counts.total():,} of the rows: {list_commonest(counts)}. They "
                f"count as {fate}.",
                stacklevel=2,
            )
        return {name: dict(counts) for name, counts in self.counts.items()}


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return re.findall(r"[^\W_]+", spaced) or [""]
