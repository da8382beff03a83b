"""The learners that CRMClassifierCV tries."""

from collections.abc import Iterator
from typing import Any

from skcrm._estimators.linear_models.base_poem import BasePOEM
from skcrm._estimators.linear_models.dr_poem import DRPOEMClassifier
from skcrm._estimators.linear_models.poem import NormPOEMClassifier
from skcrm._learners.linear.choice import LOGGER, SINGLE_ACTION, USUAL_SHARPNESS
from skcrm._learners.linear.poem import default_alpha
from skcrm._optim.problem import Problem

_SHARPNESSES = (USUAL_SHARPNESS, 16.0)

Path = tuple[str, type[BasePOEM], list[dict[str, Any]]]


def learners_to_try(
    problem: Problem, is_long: bool, seed: int
) -> list[tuple[str, BasePOEM]]:
    """Return each with the name of its path. The first follows the loss model."""
    return [
        (path, learner(**settings, sharpness=sharpness, random_state=seed))
        for path, learner, steps in _paths(problem, is_long)
        for settings in steps
        for sharpness in ((1.0, *_SHARPNESSES) if path == LOGGER else _SHARPNESSES)
    ]


def _paths(problem: Problem, is_long: bool) -> Iterator[Path]:
    """Yield settings from strong penalties to weak. A long log needs only weak ones."""
    alpha = default_alpha("l2", problem.space, problem.n_rows)
    dr_poem, norm_poem = DRPOEMClassifier, NormPOEMClassifier

    def along(*factors: float, **settings: Any) -> list[dict[str, Any]]:
        kept = factors[-1:] if is_long else factors
        return [settings | {"alpha": factor * alpha} for factor in kept]

    copy = {"init": "logger", "max_iter": 0}
    tilts = (32.0, 8.0, 4.0, 2.0, 1.0, 0.5)
    yield "tilted logger", dr_poem, [copy | {"tilt": tilt} for tilt in tilts]
    yield LOGGER, dr_poem, [copy | {"tilt": 0.0}]
    if problem.fit_intercept:
        yield SINGLE_ACTION, dr_poem, [{"init": "constant", "max_iter": 0}]
    yield "DR-POEM", dr_poem, along(10, 1, 0.1)
    yield "DR-POEM near the logger", dr_poem, along(3, 0.3, init="logger", tilt=1.0)
    yield "Norm-POEM", norm_poem, along(10, 1, 0.1)
    if not is_long:
        yield "Norm-POEM near the logger", norm_poem, along(3, init="logger")
    # A propensity of many labels is so uneven that a few rows would decide the fit.
    is_single = problem.space.n_choices == 1
    penalties = (10.0, 1.0, 0.1, 0.01) if is_single else (10.0, 1.0)
    imitations = [
        {"start_power": power, "start_penalty": penalty}
        for power in ((0.0, 1.0, 0.5) if is_single else (0.0,))
        for penalty in (penalties[-1:] if is_long else penalties)
    ]
    yield "imitation", norm_poem, [start | {"max_iter": 0} for start in imitations]
    if is_single:
        for start in imitations[-1 if is_long else -2 :]:
            yield "Norm-POEM from an imitation", norm_poem, [start]
