"""How often a log that misleads gets a false verdict, and how often a note.

Run as ``python -m tests.benchmarks.doubts``. No action has any effect in these logs.
"""

import argparse
import warnings
from functools import partial

import numpy as np
from scipy.special import expit

from skcrm import Feedback, FixedPolicy
from skcrm.evaluation import compare, estimate_propensities
from skcrm.exceptions import OverlapWarning
from tests.benchmarks.coverage import print_header, print_row


def observational_log(chance, seed=0, n_rows=4000):
    """Return contexts, arms, losses and the chance of arm 1. The arm has no effect."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n_rows)
    arms = 1 * (rng.random(n_rows) < chance(x))
    return x[:, None], arms, -1.0 * (rng.random(n_rows) < expit(x)), chance(x)


def revenue_log(sigma, seed):
    """Two arms of equal mean revenue, of which the second has the given spread."""
    rng = np.random.default_rng(seed)
    arms = rng.integers(2, size=10_000)
    spread = np.where(arms, sigma, 0.5)
    revenue = rng.lognormal(-(spread**2) / 2, spread) * (rng.random(10_000) < 0.02)
    return np.where(arms, 0.1, 0.9), None, Feedback(arms, -revenue, 0.5)


def chance_of_treatment(shift, rule, seed, is_mended=False):
    X, arms, losses, chances = observational_log(lambda x: expit(x + shift), seed)
    if is_mended:
        chances = np.where(arms, chances, 1 - chances)
    return compare(FixedPolicy(rule), X, Feedback(arms, losses, chances))


def estimated(seed):
    X, arms, *_ = observational_log(lambda x: expit(2 * (abs(x) - 0.8)), seed)
    losses = np.random.default_rng([seed, 1]).normal(-abs(X[:, 0]), 0.5)
    feedback = Feedback(arms, losses, estimate_propensities(X, arms))
    return compare(FixedPolicy(1), X, feedback, method="dr")


#: Each case, and its share of ``--logs``.
CASES = {
    "`sigmoid(x)` for all rows, treat all": (partial(chance_of_treatment, 0, 1), 0.2),
    "`sigmoid(x + 0.5)`, treat none": (partial(chance_of_treatment, 0.5, 0), 0.2),
    "`sigmoid(x + 1)`, treat where x > 0": (
        partial(chance_of_treatment, 1, lambda X: 1 * (X[:, 0] > 0)),
        0.2,
    ),
    "The first, with right propensities": (
        partial(chance_of_treatment, 0, 1, is_mended=True),
        1,
    ),
    "Revenue, σ 0.5 against 2": (lambda seed: compare(*revenue_log(2, seed)), 1),
    "Revenue, σ 0.5 in both": (lambda seed: compare(*revenue_log(0.5, seed)), 1),
    "Estimated propensities": (estimated, 0.1),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=500)
    n_logs = parser.parse_args().logs
    columns = "Better", "Better with no note", "Any note", "Withheld"
    print_header("Misleading logs", "Log", "Logs", *columns)
    for name, (judge, share) in CASES.items():
        with warnings.catch_warnings(action="ignore", category=OverlapWarning):
            results = [judge(seed) for seed in range(max(int(share * n_logs), 1))]
        better = np.array([result.verdict == "better" for result in results])
        noted = np.array([bool(result.notes) for result in results])
        withheld = ["No verdict" in " ".join(result.notes) for result in results]
        shares = map(np.mean, (better, better & ~noted, noted, withheld))
        print_row(name, str(len(results)), *(f"{value:.1%}" for value in shares))


if __name__ == "__main__":
    main()
