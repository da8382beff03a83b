"""Policy trees beside EconML's, budgets against the best allocation, and verdicts.

Run ``python -m tests.benchmarks.decisions [PART ...]``. The parts ``regret`` and
``speed`` need econml.
"""

import sys
import time
from functools import partial

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import Ridge

from skcrm import BudgetClassifier, FixedPolicy, PolicyTreeClassifier
from skcrm._learners.budget.spending import allocate
from skcrm._learners.tree.bins import make_bins
from skcrm._learners.tree.split_search import Search
from skcrm.evaluation import policy_report
from tests.benchmarks.tasks import make_task
from tests.decisions.trials import contexts, run_trial, two_treatments


def fit_peer(X, feedback, **settings):
    from econml.policy import DRPolicyTree

    # The arms were drawn uniformly, which their frequencies tell.
    peer = DRPolicyTree(
        max_depth=2, model_propensity=DummyClassifier(), random_state=0, **settings
    )
    return peer.fit(-feedback.losses, feedback.actions, X=X)


def regret(n_seeds=10):
    print("Regret as a share of the best single action's: ours, then DRPolicyTree's")
    fits = {
        "ours": lambda X, log: PolicyTreeClassifier(random_state=0).fit(X, log),
        "honest": partial(fit_peer, model_regression=Ridge()),
        "not honest": partial(fit_peer, model_regression=Ridge(), honest=False),
    }
    for name in "crossed", "boxes", "slopes":
        tasks = [make_task(name, seed) for seed in range(n_seeds)]
        for label, fit in fits.items():
            found = [t.test_loss(fit(t.X, t.feedback).predict(t.X_test)) for t in tasks]
            error = np.std(found, ddof=1) / np.sqrt(n_seeds)
            print(f"  {name:8} {label:11} {np.mean(found):.3f} ± {error:.3f}")


def no_effect(n_logs=100):
    n_single = 0
    for seed in range(n_logs):
        X = contexts(2000, 10, seed)
        log = run_trial(np.tile(2 * X[:, [5]] + np.sin(3 * X[:, [6]]), 3), seed)
        n_single += PolicyTreeClassifier(random_state=0).fit(X, log).n_leaves_ == 1
    print(f"With no effect, a single leaf in {n_single} of {n_logs} logs")


def verdicts(n_logs=1000):
    for name, effects in {
        "one best": [-0.3, 0, 0],
        "two best": [-0.3, -0.3, 0],
    }.items():
        policy = FixedPolicy(np.arange(2000) % effects.count(-0.3))
        logs = (run_trial(np.tile(effects, (2000, 1)), seed) for seed in range(n_logs))
        found = [
            policy_report(policy, None, g).versus_best_action.verdict for g in logs
        ]
        counts = {verdict: found.count(verdict) for verdict in ("better", "worse")}
        print(f"Equal to the best single action ({name}), of {n_logs} logs: {counts}")


def budget(seeds=(0, 1), limit=0.6):
    costs, new = np.array([0, 1, 2.5]), contexts(40_000, 10, 99)
    truth, rows = two_treatments(new), np.arange(len(new))
    gains = truth[:, :1] - truth
    best = gains[rows, allocate(truth, costs, limit, np.random.RandomState(0))].mean()
    for name, estimator in {"stack": None, "tree": PolicyTreeClassifier()}.items():
        for seed in seeds:
            X = contexts(20_000, 10, seed)
            model = BudgetClassifier(estimator, costs={1: 1, 2: 2.5}, budget=limit)
            model.set_params(random_state=0).fit(X, run_trial(two_treatments(X), seed))
            for method in model.predict, model.allocate:
                actions = method(new)
                print(
                    f"{name}, seed {seed}, {method.__name__}: "
                    f"{gains[rows, actions].mean() / best:.1%} of the best gain, "
                    f"{costs[actions].mean() / limit:.1%} of the budget"
                )


def seconds(function, *arguments, **options):
    start = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start


def bin_and_search(X, log):
    bins = list(map(make_bins, X.T))
    codes = np.array([b.encode(x) for b, x in zip(bins, X.T, strict=True)], np.uint8)
    logged = np.eye(3)[log.actions]
    scores = 3 * logged * log.losses[:, None]
    Search(bins, codes, scores, np.ones(len(X)), logged, np.full(3, 10)).best_tree(2)


def speed():
    fit_peer(contexts(200, 2), run_trial(np.zeros((200, 3))), model_regression=Ridge())
    for n_rows in 50_000, 100_000, 200_000:
        X = contexts(n_rows, 30)
        log = run_trial(two_treatments(X))
        times = {
            "search": seconds(bin_and_search, X, log),
            "fit": seconds(
                PolicyTreeClassifier(loss_model=Ridge(), prune=False).fit, X, log
            ),
            "pruned fit": seconds(PolicyTreeClassifier(loss_model=Ridge()).fit, X, log),
            "DRPolicyTree": seconds(fit_peer, X, log, model_regression=Ridge()),
        }
        shown = ", ".join(f"{name} {value:.2f}" for name, value in times.items())
        print(f"{n_rows:,} × 30, processor seconds: {shown}")


PARTS = {part.__name__: part for part in (regret, no_effect, verdicts, budget, speed)}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
