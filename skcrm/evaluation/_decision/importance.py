"""Which columns a policy's decisions depend on."""

from typing import Any

import numpy as np

from skcrm._data.candidates import features_of, with_features
from skcrm._data.indexing import count_rows, take_rows

# Bounds the rows that are predicted, over all columns.
_PREDICTIONS, _LEAST_ROWS, _MOST_ROWS = 30_000, 100, 2000


def decision_changes(model: Any, X: Any, seed: int = 0) -> dict[str, float]:
    """Return the share of decisions that change when each column is shuffled.

    The features are a pandas frame. The largest share comes first. An amount counts
    as changed if it moves by a tenth of the amounts' standard deviation.
    """
    rng, names = np.random.default_rng(seed), list(features_of(X).columns)
    n_rows = np.clip(_PREDICTIONS // len(names), _LEAST_ROWS, _MOST_ROWS)
    X = take_rows(X, np.sort(rng.permutation(count_rows(X))[:n_rows]))
    frame, before, shares = features_of(X), model.predict(X), {}
    for name in names:
        shuffled = frame.copy()
        shuffled[name] = frame[name].array[rng.permutation(len(frame))]
        after = model.predict(with_features(X, shuffled))
        if before.dtype.kind == "f":
            is_changed = np.abs(after - before) > before.std() / 10 + 1e-12
        else:
            is_changed = after != before
        shares[name] = float(is_changed.reshape(len(before), -1).any(axis=1).mean())
    return dict(sorted(shares.items(), key=lambda item: -item[1]))
