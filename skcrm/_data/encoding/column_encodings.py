"""How one column becomes numbers. Saved models hold encodings, so they are plain data.

number
    `fill` for gaps, whether to `mark` them, the `knots` of an optional piecewise
    linear map, and then a `mean` and a `scale`.
category
    `codes` from each label to its indicator, and the `rare` one or None.
text
    A fitted `vectorizer`.
"""

from collections import Counter
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtri
from sklearn.feature_extraction.text import CountVectorizer

from skcrm._base.typing import Array, Matrix
from skcrm._data.encoding.table_columns import Column

Encoding = dict[str, Any]

# The kurtosis is 3 for a normal distribution, and 9 for an exponential one.
_HEAVY_KURTOSIS = 6
_N_KNOTS = 256
_MANY_VALUES = 100
_RARE_ROWS = 10
_SENTENCE_WORDS = 4


def fit_encoding(
    column: Column, standardize: bool, rank_skewed: bool, max_categories: int
) -> Encoding:
    """Tell a column's kind, and learn its encoding."""
    if not column.is_categorical:
        return _fit_number(column.numbers(), standardize, rank_skewed)
    counts = Counter(column.labels().tolist())
    if len(counts) > _MANY_VALUES and _are_sentences(counts):
        words = CountVectorizer(
            token_pattern=r"\w+", binary=True, max_features=max_categories
        )
        return {"kind": "text", "vectorizer": words.fit(_texts(column))}
    return _fit_category(counts, max_categories)


def encode(column: Column, encoding: Encoding, name: str) -> Matrix:
    """Return a column's numbers, with a row for each cell."""
    if encoding["kind"] == "text":
        return encoding["vectorizer"].transform(_texts(column)).astype(np.float64)
    if encoding["kind"] == "category":
        return _encode_category(column.labels(), encoding)
    try:
        values = column.numbers()
    except ValueError as error:
        raise ValueError(
            f"Column {name!r} held numbers in fit, but now holds text ({error}). "
            "Correct the cell, or leave it empty."
        ) from None
    scaled = (_fill_and_rank(values, encoding) - encoding["mean"]) / encoding["scale"]
    return np.column_stack([scaled, np.isnan(values)][: 1 + encoding["mark"]])


def name_outputs(encoding: Encoding, name: str) -> list[str]:
    """Return a name for each column that `encode` gives."""
    if encoding["kind"] == "number":
        return [name, f"{name}_missing"][: 1 + encoding["mark"]]
    if encoding["kind"] == "text":
        endings = list(encoding["vectorizer"].get_feature_names_out())
    else:
        codes, rare = encoding["codes"], encoding["rare"]
        endings = [label for label, code in codes.items() if code != rare]
        endings += ["infrequent"] * (rare is not None)
    return [f"{name}_{'missing' if end is None else end}" for end in endings]


def _fit_number(values: Array, standardize: bool, rank_skewed: bool) -> Encoding:
    known = values[~np.isnan(values)]
    encoding: Encoding = {
        "kind": "number",
        "fill": float(np.median(known)) if len(known) else 0.0,
        "mark": len(known) < len(values),
        "knots": _normal_scores(known) if rank_skewed else None,
        "mean": 0.0,
        "scale": 1.0,
    }
    if standardize and not np.isin(known, (0, 1)).all():
        filled = _fill_and_rank(values, encoding)
        encoding["mean"] = float(filled.mean())
        if span := np.ptp(filled):
            # Squares in the column's own units could overflow, or vanish.
            encoding["scale"] = float(span * (filled / span).std())
    return encoding


def _normal_scores(known: Array) -> tuple[Array, Array] | None:
    """Return quantiles and their normal scores, if the tails are heavy."""
    ordered = np.sort(known)
    if np.count_nonzero(np.diff(ordered)) < 2:
        return None
    squares = ((ordered - ordered.mean()) / np.ptp(ordered)) ** 2
    if np.mean(squares**2) <= _HEAVY_KURTOSIS * squares.mean() ** 2:
        return None
    knots = np.unique(ordered[np.linspace(0, len(known) - 1, _N_KNOTS).astype(int)])
    # Ties take their middle rank, so that a mass of zeros stays near the others.
    ranks = ordered.searchsorted(knots) + ordered.searchsorted(knots, side="right")
    return knots, ndtri(ranks / (2 * len(known)))


def _fill_and_rank(values: Array, encoding: Encoding) -> Array:
    filled = np.where(np.isnan(values), encoding["fill"], values)
    knots = encoding["knots"]
    return filled if knots is None else np.interp(filled, *knots)


def _fit_category(counts: Counter[Any], max_categories: int) -> Encoding:
    labels = sorted(counts, key=lambda label: (label is None, label))
    least = _RARE_ROWS if len(labels) > _MANY_VALUES else 1
    kept = [label for label in labels if counts[label] >= least]
    if len(kept) == len(labels) <= max_categories:
        rare = None
    else:
        kept = sorted(kept, key=lambda label: -counts[label])[: max_categories - 1]
        rare = len(kept)
    codes: dict[Any, Any] = {label: code for code, label in enumerate(kept)}
    codes |= {label: rare for label in labels if label not in codes}
    return {"kind": "category", "codes": codes, "rare": rare}


def _encode_category(labels: Array, encoding: Encoding) -> Matrix:
    known, rare = encoding["codes"], encoding["rare"]
    unseen, width = (-1, len(known)) if rare is None else (rare, rare + 1)
    codes = np.array([known.get(label, unseen) for label in labels.tolist()])
    rows = np.flatnonzero(codes >= 0)
    entries = np.ones(len(rows)), (rows, codes[rows])
    return sparse.csr_array(entries, shape=(len(codes), width))


def _are_sentences(counts: Counter[Any]) -> bool:
    """Tell free text: most cells differ, and they have several words."""
    texts = [label for label in counts if label is not None]
    if 2 * len(texts) < counts.total() - counts[None]:
        return False
    n_words = [sum(map(str.isalpha, text.split())) for text in texts]
    return bool(np.mean(n_words) >= _SENTENCE_WORDS)


def _texts(column: Column) -> list[str]:
    return [label or "" for label in column.labels().tolist()]
