"""Columns that are valid, but probably not what was meant."""

import pickle

import numpy as np
import pandas as pd
import pytest

from skcrm import Feedback, NormPOEMClassifier
from tests.estimators.logs import make_log

LOG = make_log(n_rows=60)
TABLE = pd.DataFrame({"a": LOG.actions, "loss": LOG.losses, "p": LOG.propensities})
SHUFFLED = TABLE.sample(frac=1, random_state=0)


def test_columns_in_another_order_warn():
    with pytest.warns(UserWarning, match="actions and losses.*another order"):
        Feedback(TABLE["a"], SHUFFLED["loss"], TABLE["p"])


def test_contexts_in_another_order_warn_after_a_split_too():
    X, feedback = pd.DataFrame(LOG.X), Feedback(*(TABLE[name] for name in TABLE))
    with pytest.warns(UserWarning, match="X and feedback.*another order"):
        NormPOEMClassifier().fit(X[10:][::-1], feedback[10:])


def test_rows_that_were_shuffled_alike_or_renumbered_pass():
    X, rows = pd.DataFrame(LOG.X), SHUFFLED.index.to_numpy()
    feedback = Feedback(*(TABLE[name] for name in TABLE))
    first = NormPOEMClassifier().fit(X.loc[rows], feedback[rows])
    second = NormPOEMClassifier().fit(X.set_index(X.index + 7), feedback)
    assert first.coef_ == pytest.approx(second.coef_)
    assert b"pandas" not in pickle.dumps(feedback)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.uint64])
def test_negated_unsigned_rewards_warn(dtype):
    clicks = np.array([0, 1, 0, 3], dtype)
    assert Feedback([0, 1] * 2, clicks, [0.5] * 4).losses.max() == 3
    for losses in (-clicks, pd.Series(-clicks)):
        with pytest.warns(UserWarning, match="wrap around"):
            Feedback([0, 1] * 2, losses, [0.5] * 4)
