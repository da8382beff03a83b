"""Fitting several rankers to a log, and choosing one on held-out rows."""

from typing import NamedTuple

import numpy as np

from skcrm._base.jobs import Jobs
from skcrm._base.progress import progress
from skcrm._base.typing import Array
from skcrm._data import RankingFeedback
from skcrm._data.folds import Splits, held_out_rows
from skcrm._learners.ranking import objectives
from skcrm._learners.ranking.blend import Blend, fit_blend
from skcrm._learners.ranking.objectives import Variant
from skcrm._learners.ranking.scores import Scorer, linear, spread
from skcrm._learners.ranking.selection_weights import choose_weights, possible_weights
from skcrm._nuisance.imitation import imitate
from skcrm._nuisance.slate_ridge import held_out_scores
from skcrm._optim.problem import Problem
from skcrm._risks.rows import WeightedRows
from skcrm._spaces.ranking.assumptions import SlateWeights
from skcrm._spaces.ranking.plackett_luce import PlackettLuce
from skcrm.evaluation._selection import judge_policies, screen_policies

# The standard deviation of a row's scores: at the objectives' start, where every
# candidate must still get a gradient, and in the fitted policy.
_START_SPREAD, _FINAL_SPREAD = 2.0, 4.0
# The objectives are fitted to no more splits than it takes to hold out so many rows.
_ENOUGH_HELD_OUT = 20_000


class Outcome(NamedTuple):
    """The chosen ranker, and how all variants did under the assumption `assume`."""

    scorer: Scorer
    best: int
    results: dict[str, Array]
    assume: str | None
    #: Why the log says little, if so.
    trouble: str | None


def learn_ranker(
    problem: Problem,
    feedback: RankingFeedback,
    splits: Splits,
    logger: PlackettLuce | None,
    jobs: Jobs,
    rng: np.random.RandomState,
) -> Outcome:
    """Return the mean of the splits' fits of the variant that does best."""
    log, space = problem.whole, problem.whole.space
    copy = imitate(problem, problem.rows, objectives.METHOD)
    blend = fit_blend(problem, splits, copy[:-1, 0], jobs.n_jobs, rng)
    tilt = -_START_SPREAD / spread(space, blend.effects)
    start = tilt * blend.effects
    options = possible_weights(space, feedback, logger)
    weights = choose_weights(options, PlackettLuce(space, start, True))
    trained_by = options[-1] if options[-1].logger else weights
    variants = _variants(problem, trained_by, blend, start, copy)
    n_held_out = np.cumsum([len(test) for _, test in splits])
    splits = splits[: 1 + np.searchsorted(n_held_out, _ENOUGH_HELD_OUT)]
    fits = [
        [variant.fit(train) for train, _ in splits]
        for variant in progress(
            variants,
            total=len(variants),
            description="Fitting",
            show=bool(jobs.verbose),
        )
    ]

    def held_out(variant: Variant, coefs: list[Array]) -> list[WeightedRows]:
        moves = held_out_scores(problem, [coef[:-1, 0] for coef in coefs], splits)
        policy = PlackettLuce(space, variant.own * start + moves, is_greedy=True)
        found = weights.weigh(policy, blend.losses)._asdict()
        rows = WeightedRows(row_weight=log.row_weight, repeats=log.repeats, **found)
        return [rows.take(held_out_rows(splits))]

    evidence = list(map(held_out, variants, fits))
    standings = judge_policies(evidence)
    # The first variant gives way only to one that leads it by a standard error.
    is_eligible = screen_policies(evidence, safe=np.array([0]))
    risks = [each.risk for each in standings]
    best = int(np.where(is_eligible, risks, np.inf).argmin())
    own, coef = variants[best].own * tilt, np.mean(fits[best], axis=0)
    results = {"objective": np.array([variant.name for variant in variants])}
    for name in ("risk", "std_error", "mean_weight", "effective_sample_size"):
        results[name] = np.array([getattr(each, name) for each in standings])
    scorer, trouble = (
        _join(problem, blend, own, coef),
        _describe_trouble(feedback, blend),
    )
    return Outcome(scorer, best, results, weights.assume, trouble)


def _join(problem: Problem, blend: Blend, own: float, coef: Array) -> Scorer:
    """Return the scorer of ``own · effects + features @ coef``, at the final spread."""
    scores = own * blend.effects + linear(problem.whole.features, coef[:-1, 0])
    scale = _FINAL_SPREAD / spread(problem.whole.space, scores)
    coef[:-1, 0] += own * blend.scorer.coef
    return blend.scorer._replace(
        coef=scale * problem.expand(coef)[:-1, 0],
        forests=blend.scorer.forests if own else [],
        forest_weight=scale * own * blend.scorer.forest_weight,
    )


def _describe_trouble(feedback: RankingFeedback, blend: Blend) -> str | None:
    if feedback.is_certain.all():
        return (
            "Every propensity is 1, so the logger never randomised. The log cannot "
            "tell a good candidate from a good slot. Log with exploration."
        )
    if np.ptp(feedback.row_losses) == 0 and not blend.effects.any():
        return "All losses are equal, so the ranker copies the logger. Log more rows."
    return None


def _variants(
    problem: Problem, weights: SlateWeights, blend: Blend, start: Array, copy: Array
) -> list[Variant]:
    feedback, inputs = weights.feedback, (problem, weights, blend, start)
    variants = [Variant("logger's copy", 0.0, lambda rows: copy)]
    if blend.effects.any():
        variants.insert(0, Variant("loss model", 1.0, lambda rows: problem.zeros()))
        if weights.logger is not None:
            variants.append(objectives.by_pseudo_inverse(*inputs))
        elif weights.assume in ("position", "additive"):
            variants.append(objectives.by_marginals(*inputs))
        elif feedback.slot_propensities is not None:
            variants.append(objectives.by_conditionals(*inputs))
    if feedback.row_propensities is not None:
        variants.append(objectives.whole_slates(problem, weights, copy))
    return variants
