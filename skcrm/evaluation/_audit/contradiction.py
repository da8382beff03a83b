"""Evidence that a log's propensities cannot be those with which it was drawn.

Whatever the logger, ``1{action = a} / p`` has a mean of at most 1 in any set of rows
that the contexts define. Each such set, for each action, is a bet. Too little weight
proves nothing, since an action need not always be on offer.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.preprocessing import MaxAbsScaler
from sklearn.tree import DecisionTreeRegressor

from skcrm._base.typing import Array, Matrix
from skcrm._base.wording import advice
from skcrm._data import Feedback
from skcrm._data.chunks import is_chunked
from skcrm._data.encoding.encoder import as_numbers
from skcrm._data.groups import number_groups
from skcrm._data.indexing import take_rows
from skcrm._spaces import infer_space
from skcrm.evaluation._audit.betting import PROOF, SLACK, group_log_capital, log_capital

# A plain contradiction shows in a sample of this many rows.
_MOST_ROWS = 50_000
# The models that look for a region are fitted to at most so many rows and values.
_MOST_FITTED_ROWS, _MOST_FITTED_VALUES = 4000, 200_000
_N_SUSPECTS = 4
# Sets of rows in which an action's propensity is at least this.
_FLOORS = (0.1, 0.3, 0.5, 0.7)
_CAP = 20
_N_SETS = 1 + len(_FLOORS) + 4


@dataclass
class _Sample:
    """Some rows of a log, with their actions numbered."""

    X: Any
    codes: Array
    propensities: Array
    row_weight: Array
    repeats: Array
    groups: Array | None


def find_contradiction(
    X: Any, feedback: Feedback, sample_weight: Any = None, groups: Any = None
) -> str | None:
    """Return what contradicts the propensities, with its likely cause, if anything."""
    X, feedback, repeats, groups = _sample(X, feedback, sample_weight, groups)
    space = infer_space(X, feedback)
    if not repeats.any():
        return None
    row_weight = feedback.row_weight
    row_weight = np.ones(len(feedback)) if row_weight is None else row_weight
    names, codes = space.number_actions(feedback.actions, row_weight)
    if np.ptp(codes) == 0:  # The policy's own weights then say all there is to say.
        return None
    contexts = space.row_contexts(X)
    log = _Sample(contexts, codes, feedback.propensities, row_weight, repeats, groups)
    needed = PROOF + np.log(_N_SETS * max(len(names), 2.0**space.n_choices))
    for code, where, excess in _bets(log, len(names)):
        if _log_capital(log, excess, needed) >= needed:
            cause = (
                "A likely cause is that every row has the chance of being treated: the "
                "untreated rows need 1 − p."
                if len(names) == 2
                else "Each row needs the chance of the action that it took."
            )
            flag = advice(python="groups", command="--group")
            grouped = f" If whole groups were assigned together, pass {flag}."
            return (
                f"The log contradicts its propensities: {where} the action "
                f"{names[code]!r} was taken far more often than they allow. {cause} "
                "Otherwise, look for a rule or a filter that acted after the draw."
                + (grouped if groups is None else "")
            )
    return None


def _sample(X: Any, feedback: Feedback, sample_weight: Any, groups: Any) -> Any:
    """Return at most `_MOST_ROWS` rows, in memory. Dask's contexts are left out."""
    n_rows = len(feedback)
    X = None if is_chunked(X) else X
    columns: list[Any] = [
        c if c is None or is_chunked(c) else np.broadcast_to(np.ravel(c), n_rows)
        for c in (1.0 if sample_weight is None else sample_weight, groups)
    ]
    if n_rows > _MOST_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(n_rows, _MOST_ROWS, False))
        X, feedback = None if X is None else take_rows(X, rows), feedback[rows]
        columns = [None if column is None else column[rows] for column in columns]
    if is_chunked(feedback.losses):
        parts = vars(feedback).values()
        feedback = Feedback(*(None if c is None else c.compute() for c in parts))
    repeats, groups = (None if c is None else np.ravel(np.asarray(c)) for c in columns)
    return X, feedback, repeats, None if groups is None else number_groups(groups)[0]


def _bets(log: _Sample, n_actions: int) -> Iterator[tuple[int, str, Array]]:
    """Yield an action, a set of rows in words, and the action's excess weight there."""
    p, mass = log.propensities, log.row_weight * log.repeats
    # Capping only lowers a weight, and keeps one row from spoiling the bet.
    inverse = 1 / np.maximum(SLACK * p, 1 / (_CAP * n_actions))
    totals = np.bincount(log.codes, mass * inverse, n_actions) - mass.sum()
    spreads = np.sqrt(np.bincount(log.codes, mass * inverse**2, n_actions) + 1)
    suspects = np.argsort(-totals / spreads)[:_N_SUSPECTS]
    is_taken = log.codes == suspects[:, None]
    excess = is_taken * inverse - 1
    for code, own, its_excess in zip(suspects, is_taken, excess, strict=True):
        yield code, "over all rows,", its_excess
        for floor in _FLOORS:
            # This action is below the floor where another is above 1 − floor.
            may_be_inside = np.where(own, p >= floor, p <= 1 - floor + 1e-9)
            yield (
                code,
                f"where its propensity is {floor} or more,",
                its_excess * may_be_inside,
            )
    if log.X is not None and len(p) >= 200:
        for predicted in _held_out_predictions(log, np.minimum(excess, _CAP).T):
            for code, its_excess, own in zip(
                suspects, excess, predicted.T, strict=True
            ):
                for level in (0, own.max() / 3):
                    yield code, "in one region of X,", its_excess * (own > level)


def _held_out_predictions(log: _Sample, targets: Array) -> Array:
    """Predict the targets in the later two thirds of the rows from the first third.

    The rows that the models saw get 0. A line and a small tree between them find a
    trend, a step or a corner.
    """
    units = np.arange(len(targets)) if log.groups is None else log.groups
    is_fitted = (np.random.default_rng(0).random(units.max() + 1) < 1 / 3)[units]
    X = _scaled(as_numbers(log.X))
    most = min(_MOST_FITTED_ROWS, _MOST_FITTED_VALUES * X.shape[0] // max(X.size, 1))
    train = np.flatnonzero(is_fitted)
    train = train[:: max(1, len(train) // max(most, 100))]
    if len(train) == 0 or X.shape[1] == 0:
        return np.zeros((0, *targets.shape))
    tree = DecisionTreeRegressor(
        max_leaf_nodes=6, min_samples_leaf=0.05, random_state=0
    )
    weights = log.row_weight[train]
    models = [m.fit(X[train], targets[train], weights) for m in (Ridge(), tree)]
    return np.array([model.predict(X) * ~is_fitted[:, None] for model in models])


def _scaled(X: Matrix) -> Matrix:
    """Bring the columns into the range of the tree's float32, with 32-bit indices."""
    X = X.astype(np.float64) if sparse.issparse(X) else X - X.mean(axis=0, dtype=float)
    X = MaxAbsScaler().set_output(transform="default").fit_transform(X)
    if sparse.issparse(X):
        X = sparse.csr_array(
            (X.data, X.indices.astype("i4"), X.indptr.astype("i4")), X.shape
        )
    return X


def _log_capital(log: _Sample, excess: Array, needed: float) -> float:
    """Bet row by row, and then by groups if that is worth the trouble."""
    bets = excess * log.row_weight / log.row_weight.max()
    total = log.repeats @ bets
    if total <= 0:
        return 0.0
    capital = float(log_capital(total, log.repeats @ bets**2))
    if log.groups is None or capital < needed:
        return capital
    mass = log.row_weight * log.repeats
    sums = np.bincount(log.groups, mass * excess)
    return float(group_log_capital(sums, np.bincount(log.groups, mass)))
