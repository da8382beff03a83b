"""5,000 actions get a quick answer or a quick refusal."""

import numpy as np
import pytest

from skcrm import (
    BudgetClassifier,
    Feedback,
    FixedPolicy,
    PolicyTreeClassifier,
    StackedPOEMClassifier,
)
from skcrm.evaluation import policy_report

X = np.random.default_rng(0).normal(size=(5000, 2))
FEEDBACK = Feedback(np.arange(5000), X[:, 0], 1 / 5000)


@pytest.mark.parametrize(
    "learner", [StackedPOEMClassifier, PolicyTreeClassifier, BudgetClassifier]
)
def test_learners_name_their_limit(learner):
    with pytest.raises(ValueError, match=r"at most 1,000 actions.*Candidates"):
        learner().fit(X, FEEDBACK)


@pytest.mark.filterwarnings("ignore::skcrm.exceptions.OverlapWarning")
def test_the_report_leaves_single_actions_out():
    report = policy_report(FixedPolicy(7), None, FEEDBACK[:1500])
    assert report.action_shares[7] == 1
    assert report.versus_best_action is None
    assert "over 1,000" in str(report)
