"""The stack's time, memory and size.

Run ``python -m tests.benchmarks.stack_speed --release FOLDER``, where FOLDER is a
checkout of version 0.1.0. Times are processor times, summed over all threads.
"""

import argparse
import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from skcrm import StackedPOEMClassifier
from tests.benchmarks import tasks
from tests.benchmarks.speed.timing import Row, Stopwatch
from tests.benchmarks.stack import TEN_TABLES

WATCH = Stopwatch(time.process_time)
_TIME_RELEASE = """
import sys, time, numpy as np, skcrm
log, start = np.load(sys.argv[1]).values(), time.process_time()
skcrm.CRMClassifierCV(random_state=0).fit(*log)
print(time.process_time() - start)
"""


def fit(task):
    return StackedPOEMClassifier(random_state=0).fit(task.X, task.feedback)


def time_release(task, release):
    log = task.feedback
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/log.npz", task.X, log.actions, log.losses, log.propensities)
        command = [sys.executable, "-c", _TIME_RELEASE, "log.npz"]
        environment = os.environ | {"PYTHONPATH": os.path.abspath(release)}
        return float(subprocess.check_output(command, cwd=folder, env=environment))


def tables(args):
    for name in TEN_TABLES:
        task = tasks.make_task(name)
        times = WATCH.time(partial(fit, task)), time_release(task, args.release)
        yield Row.of_times(f"Fit on {name}, over 0.1.0's", *times, target=10)


def serving(args):
    task = tasks._generated(0, n_actions=10, truth=tasks._curved)
    model, row = fit(task), task.X_test[:1]
    forest = RandomForestClassifier(random_state=0).fit(task.X, task.feedback.actions)
    rivals = partial(model.sample, row), partial(forest.predict_proba, row)
    times = WATCH.race(*rivals, repeats=30)
    kept = f", with {np.count_nonzero([*model.weights_.values()])} members"
    yield Row.of_times("`sample` on one row, over a forest's", *times, 5, kept)


def long_log(args):
    contexts = partial(tasks._normal_contexts, n_features=30)
    task = tasks._generated(0, n_rows=200_000, contexts=contexts, truth=tasks._curved)
    start = time.process_time()
    model = fit(task)
    work = "200,000 × 30 with 5 actions"
    yield Row(work, "minutes", (time.process_time() - start) / 60, 3)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # in KiB, on Linux
    yield Row(work, "GB, the whole process", peak * 1024 / 1e9, 2)
    yield Row(work, "MB when saved", len(pickle.dumps(model)) / 1e6, 100)


def main(argv=None):
    parts = {part.__name__: part for part in (long_log, serving, tables)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", metavar="FOLDER", help="needed for the tables")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args(argv)
    if "tables" in args.only and not args.release:
        parser.error("the tables need --release")
    print("| Work | Measured | Figure | Target | Met |\n|---|---|---|---|---|")
    for name in args.only:
        for row in parts[name](args):
            print(row, flush=True)


if __name__ == "__main__":
    main()
