"""CRMClassifierCV() on 200,000 rows of 30 features, with 5 actions.

Run ``python -m tests.benchmarks.long_log``. With ``--against FOLDER``, it also runs the
skcrm that is in that folder, such as a checkout of an earlier release.
"""

import argparse
import subprocess
import sys
import time

import numpy as np
from scipy.special import softmax


def measure():
    """Print the fit's processor seconds and wall seconds, and its expected error."""
    from skcrm import CRMClassifierCV

    rng = np.random.default_rng(0)
    truth, noise = rng.normal(size=(2, 30, 5)) / np.sqrt(30)
    X, X_test = rng.normal(size=(200_000, 30)), rng.normal(size=(50_000, 30))
    logger = 0.9 * softmax(X @ (truth + noise), axis=1) + 0.02
    actions, right = (
        (logarithms + rng.gumbel(size=logger.shape)).argmax(axis=1)
        for logarithms in (np.log(logger), 4 * X @ truth)
    )
    log = X, actions, actions != right, logger[np.arange(len(X)), actions]
    started = np.array([time.process_time(), time.perf_counter()])
    model = CRMClassifierCV(random_state=0).fit(*log)
    seconds = [time.process_time(), time.perf_counter()] - started
    chances = softmax(4 * X_test @ truth, axis=1)
    print(*seconds, 1 - chances[np.arange(len(X_test)), model.predict(X_test)].mean())


def run_in(folder):
    """Measure in a process of its own, which imports skcrm from `folder`."""
    code = f"import runpy; runpy.run_path({__file__!r})['measure']()"
    command = [sys.executable, "-c", code]
    output = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE)
    cpu, wall, error = figures = np.array(output.stdout.split(), dtype=float)
    print(f"{folder}: {cpu:.1f} processor s, {wall:.1f} s, error {error:.2%}")
    return figures


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", help="a folder that holds another skcrm")
    against, ours = parser.parse_args(argv).against, run_in(".")
    if against:
        cpu, wall, _ = ours / run_in(against)
        print(f"Ratio of processor times {cpu:.2f}, of wall times {wall:.2f}.")


if __name__ == "__main__":
    main()
