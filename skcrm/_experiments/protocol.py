"""One run of the paper's protocol: log, tune on the log, score on true labels."""

import time
import warnings
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, ShuffleSplit

import skcrm
from skcrm._base.typing import Array, Matrix
from skcrm._experiments.sets import LabelledSet
from skcrm.exceptions import OverlapWarning
from skcrm.metrics import expected_hamming_loss

H0, CRF, CV, STACK = "h0", "CRF", "CRMClassifierCV", "StackedPOEMClassifier"
IPS, POEM, POEM_POSITIVE = "IPS", "POEM", "POEM (δ > 0)"
NORM_IPS, NORM_POEM, NORM_POEM_POSITIVE = "Norm-IPS", "Norm-POEM", "Norm-POEM (δ > 0)"

#: Every method that a run can measure, in the order in which it does.
METHODS = (
    H0,
    IPS,
    POEM,
    NORM_IPS,
    NORM_POEM,
    POEM_POSITIVE,
    NORM_POEM_POSITIVE,
    CV,
    STACK,
)

_PAPER_SETTINGS: dict[str, Any] = {
    "penalty": None,
    "init": "zeros",
    "max_iter": 1000,
    "tol": 1e-6,
}


class Outcome(NamedTuple):
    """What one method reached in one run."""

    #: The expected Hamming loss on the test set.
    loss: float
    #: The Hamming loss of the most likely action.
    greedy_loss: float
    #: The seconds of one fit; for a search, the mean over its settings.
    seconds: float
    #: The mean unclipped weight on the training log, the paper's Ŝ.
    mean_weight: float = np.nan
    #: False if no setting overlapped enough with the held-out log to get a score.
    judged: bool = True


def run_once(
    data: LabelledSet,
    methods: Collection[str],
    *,
    seed: int,
    replay_count: int = 4,
    n_jobs: int | None = None,
) -> Iterator[tuple[str, Outcome]]:
    """Simulate one log, and yield each method's outcome as it is ready."""
    logger = skcrm.BanditLogger(replay_count=replay_count, random_state=seed)
    start = time.perf_counter()
    logger.fit(data.X_train, data.Y_train)
    seconds = time.perf_counter() - start
    log = logger.transform(data.X_train, data.Y_train)
    for method in (method for method in METHODS if method in methods):
        if method == H0:
            yield method, _test(logger.policy_, data, seconds)
        elif method in (CV, STACK):
            model = getattr(skcrm, method)(n_jobs=n_jobs, random_state=seed)
            yield method, _fit_and_test(model, log.X, log.feedback, data)
        else:
            yield method, _search(method, log, data, seed, n_jobs)


def run_skyline(data: LabelledSet) -> Outcome:
    """Fit the CRF to all true labels. No seed enters, so once serves every run."""
    return _fit_and_test(skcrm.MaxEntClassifier(), data.X_train, data.Y_train, data)


def _search(
    method: str, log: skcrm.BanditLog, data: LabelledSet, seed: int, n_jobs: int | None
) -> Outcome:
    is_positive = method in (POEM_POSITIVE, NORM_POEM_POSITIVE)
    shift = 0 if is_positive else data.Y_train.shape[1]
    feedback = skcrm.Feedback(log.actions, log.losses - shift, log.propensities)
    learner = (
        skcrm.POEMClassifier(loss_shift=None, **_PAPER_SETTINGS)
        if method in (IPS, POEM, POEM_POSITIVE)
        else skcrm.NormPOEMClassifier(**_PAPER_SETTINGS)
    )
    grid = skcrm.suggest_param_grid(feedback, loss_shift=None)
    if method in (IPS, NORM_IPS):
        grid["lam"] = [0.0]
    # The paper does not refit, so the figures to report are read off each model while
    # the search holds it. Only "held_out", which sees the log alone, picks the winner.
    scoring = {
        "held_out": skcrm.make_counterfactual_scorer("snips"),
        "loss": partial(_expected_loss, data.X_test, data.Y_test),
        "greedy_loss": partial(_greedy_loss, data.X_test, data.Y_test),
        "mean_weight": _mean_weight,
    }
    search = GridSearchCV(
        learner,
        grid,
        scoring=scoring,
        cv=ShuffleSplit(n_splits=1, test_size=0.25, random_state=seed),
        refit=False,
        n_jobs=n_jobs,
        error_score="raise",
    )
    with warnings.catch_warnings(), np.errstate(invalid="ignore"):
        # The grid is meant to hold settings that overfit, and the protocol caps the
        # iterations. The tables show what comes of both.
        warnings.simplefilter("ignore", OverlapWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "One or more of the test scores")
        results = search.fit(log.X, feedback).cv_results_
    best = results["mean_test_held_out"].argmax()
    return Outcome(
        loss=results["mean_test_loss"][best],
        greedy_loss=results["mean_test_greedy_loss"][best],
        seconds=results["mean_fit_time"].mean(),
        mean_weight=results["mean_test_mean_weight"][best],
        judged=bool(np.isfinite(results["mean_test_held_out"][best])),
    )


def _fit_and_test(model: Any, X: Matrix, y: Any, data: LabelledSet) -> Outcome:
    start = time.perf_counter()
    model.fit(X, y)
    return _test(model, data, time.perf_counter() - start)


def _test(model: Any, data: LabelledSet, seconds: float) -> Outcome:
    test = data.X_test, data.Y_test, model
    return Outcome(_expected_loss(*test), _greedy_loss(*test), seconds)


def _expected_loss(X: Matrix, Y: Array, model: Any, *held_out: Any) -> float:
    return expected_hamming_loss(Y, model.predict_proba(X))


def _greedy_loss(X: Matrix, Y: Array, model: Any, *held_out: Any) -> float:
    return expected_hamming_loss(Y, model.predict(X))


def _mean_weight(model: Any, *held_out: Any) -> float:
    return model.mean_weight_
