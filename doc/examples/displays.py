"""Draw the pictures of "Judging a policy".

Run as ``python doc/examples/displays.py doc/images``.
"""

import argparse
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split

from skcrm import (
    BanditLogger,
    NormPOEMClassifier,
    POEMClassifier,
    make_counterfactual_scorer,
)
from skcrm.plotting import RiskDisplay, SearchDisplay, WeightDisplay


def main(folder):
    X, y = load_digits(return_X_y=True)
    log = BanditLogger(epsilon=0.1, replay_count=1, random_state=0).fit_transform(
        X / 16, y
    )
    X_train, X_test, train, test = train_test_split(
        log.X, log.feedback, test_size=0.5, random_state=0
    )
    model = NormPOEMClassifier().fit(X_train, train)
    policies = {
        "Norm-POEM": model,
        "Norm-POEM, alpha=1": NormPOEMClassifier(alpha=1.0).fit(X_train, train),
        "POEM": POEMClassifier().fit(X_train, train),
    }
    search = GridSearchCV(
        POEMClassifier(),
        {"M": [1, 3, 10, 100], "lam": [0.0, 1.0, 10.0, 30.0]},
        scoring=make_counterfactual_scorer(),
        cv=3,
        error_score="raise",
    ).fit(X_train, train)
    displays = {
        "weights": WeightDisplay.from_estimator(model, X_test, test),
        "risks": RiskDisplay.from_estimator(policies, X_test, test),
        "search": SearchDisplay.from_estimator(search, X_train, train),
    }
    for name, display in displays.items():
        display.figure_.savefig(folder / f"{name}.png", dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
