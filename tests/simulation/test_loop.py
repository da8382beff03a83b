import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from skcrm import BanditLogger, NormPOEMClassifier, action_probability


@pytest.mark.parametrize("seed", range(3))
def test_learning_serving_and_logging_improves_every_round(seed):
    pixels, digits = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(
        pixels / 16, digits, test_size=597, random_state=seed
    )
    first, *later = zip(np.split(X, 3), np.split(y, 3), strict=True)
    logger = BanditLogger(replay_count=1, epsilon=0.1, random_state=seed)
    log = logger.fit_transform(*first)
    policies = [logger.policy_, NormPOEMClassifier().fit(*log)]
    rng = np.random.RandomState(seed)
    for X_new, y_new in later:
        actions, propensities = policies[-1].sample(
            X_new, epsilon=0.1, random_state=rng
        )
        rows = X_new, actions, actions != y_new, propensities
        log = [np.concatenate(pair) for pair in zip(log, rows, strict=True)]
        policies.append(NormPOEMClassifier().fit(*log))
    errors = [1 - action_probability(p, X_test, y_test).mean() for p in policies]
    assert np.diff(errors).max() < -0.01
    assert errors[-1] < 0.25
