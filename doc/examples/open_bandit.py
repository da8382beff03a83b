"""Estimate a Thompson sampler's click rate from a log of uniform recommendations.

The data is the men's campaign in the sample of the Open Bandit Dataset (Saito, Aihara,
Matsutani and Narita; ZOZO). Both policies ran side by side, so the sampler's own log
checks the estimate. Run as ``python doc/examples/open_bandit.py FOLDER``, where FOLDER
holds ``random/men.csv.gz`` and ``bts/men.csv.gz``.
"""

import argparse
from pathlib import Path

import pandas as pd

from skcrm import Feedback
from skcrm.evaluation import check_log, compare, estimate_risk

CLICKS = (-1, 0)


def feedback_of(log):
    return Feedback(log["item_id"], -log["click"], log["propensity_score"])


def show(name, estimate):
    print(
        f"{name:<34}{-estimate.risk:.2%}  "
        f"[{-estimate.upper:.2%}, {-estimate.lower:.2%}]"
    )


def main(folder):
    uniform = pd.read_csv(folder / "random" / "men.csv.gz")
    sampler = pd.read_csv(folder / "bts" / "men.csv.gz")
    feedback = feedback_of(uniform)
    print(check_log(None, feedback), end="\n\n")

    # The sampler ignores the user, so how often it showed each item in each position
    # is its policy, averaged over the week. Its clicks play no part in this.
    shown = pd.crosstab(sampler["position"], sampler["item_id"], normalize="index")
    policy = shown.loc[uniform["position"]]
    X = uniform.filter(regex="^position|^user_feature").astype(str)

    print(f"{'Click rate':<34}estimate and 95% interval")
    show("uniform, observed", estimate_risk(None, None, feedback, loss_range=CLICKS))
    for method in ("ips", "snips", "dr"):
        estimate = estimate_risk(policy, X, feedback, method=method, loss_range=CLICKS)
        show(f"sampler, {method} from uniform log", estimate)
    observed = estimate_risk(None, None, feedback_of(sampler), loss_range=CLICKS)
    show("sampler, observed", observed)
    print(f"\n{compare(policy, None, feedback, loss_range=CLICKS)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
