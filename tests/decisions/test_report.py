import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.dummy import DummyRegressor

from skcrm import (
    Candidates,
    ContinuousFeedback,
    Feedback,
    FixedPolicy,
    RankingFeedback,
)
from skcrm.evaluation import compare, estimate_risk, policy_report
from tests.decisions.trials import contexts, run_trial

NAMES = ["call", "mail", "none"]
X = pd.DataFrame(contexts(3000, 1), columns=["x"])
X["side"] = np.where(X["x"] > 0.5, "high", "low")
EFFECTS = np.column_stack([np.where(X["x"] > 0.5, -2, 1), 0 * X["x"] - 0.5, 0 * X["x"]])
LOG = run_trial(EFFECTS, names=NAMES)


def rule(X):
    return np.where(X["x"] > 0.5, "call", "mail")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "dr"},
        {"groups": np.arange(3000) // 7, "sample_weight": np.arange(3000) % 3},
    ],
    ids=["plain", "dr", "groups"],
)
def test_the_parts_equal_separate_calls(options):
    report = policy_report(rule, X, LOG, **options)
    assert report.versus_logger == compare(rule, X, LOG, **options)
    for action in NAMES:
        alone = estimate_risk(action, X, LOG, **options)
        assert report.action_risks[action].risk == approx(alone.risk)
        assert report.action_risks[action].upper == approx(alone.upper)
    share = np.average(X["x"] > 0.5, weights=options.get("sample_weight"))
    assert report.action_shares == approx({"call": share, "mail": 1 - share, "none": 0})
    best, expected = (
        report.versus_best_action,
        compare(rule, X, LOG, baseline="mail", **options),
    )
    assert (report.best_action, best.verdict) == ("mail", "better")
    assert (best.difference, best.upper) == approx(
        (expected.difference, expected.upper)
    )


def test_the_work_is_not_repeated_for_each_action_or_segment():
    calls = []

    class Counting(DummyRegressor):
        def fit(self, X, y):
            calls.append("fit")
            return super().fit(X, y)

    def policy(X):
        calls.append("predict")
        return rule(X)

    policy_report(policy, X, LOG, segments="side", method="dr", loss_model=Counting())
    assert (calls.count("fit"), calls.count("predict")) == (3, 2)


def test_a_policy_that_equals_the_best_action_is_rarely_called_better():
    verdicts = []
    for seed in range(60):
        log = run_trial(np.tile([-0.5, -0.5, 0.5], (400, 1)), seed)
        report = policy_report(FixedPolicy(np.arange(400) % 2), None, log)
        verdicts.append(report.versus_best_action.verdict)
    assert report.versus_logger.verdict == "better"
    assert verdicts.count("inconclusive") >= 57


def test_a_policy_below_a_single_action_is_worse():
    report = policy_report("none", X, LOG)
    assert report.versus_best_action.verdict == "worse"
    assert "does worse than giving mail to everyone" in " ".join(repr(report).split())


def test_a_rare_action_keeps_the_verdict_open_but_is_not_called_the_best():
    actions, losses = LOG.actions.copy(), LOG.losses.copy()
    actions[:2], losses[:2] = "rare", -3
    log = Feedback(actions, losses, np.where(actions == "rare", 2 / 3000, 1 / 3))
    report = policy_report(rule, X, log)
    assert report.best_action == "mail"
    assert report.versus_best_action.verdict == "inconclusive"
    assert "too little of 1 other action" in report.notes[0]


def test_segments_are_corrected_for_their_number():
    report = policy_report(rule, X, LOG, segments="side")
    is_high = (X["side"] == "high").to_numpy()
    ends = LOG.losses.min(), LOG.losses.max()
    alone = compare(rule, X[is_high], LOG[is_high], confidence=0.975, loss_range=ends)
    assert list(report.segments) == ["high", "low"]
    assert report.segments["high"] == alone


def test_segments_of_numbers_gaps_and_too_many_values():
    values = [10, 9, None] * 1000
    assert list(policy_report(rule, X, LOG, segments=values).segments) == [9, 10, None]
    ranges = policy_report(rule, X, LOG, segments=np.arange(3000)).segments
    assert list(ranges)[:2] == ["0 to 599", "600 to 1199"]
    with pytest.raises(ValueError, match="at most 100"):
        policy_report(rule, X, LOG, segments=X["x"].astype(str))
    with pytest.raises(ValueError, match="no column 'town'"):
        policy_report(rule, X, LOG, segments="town")
    report = policy_report(rule, X, LOG, segments=LOG.actions == "none")
    assert "no row to judge the policy by: True" in report.notes[0]


def test_forced_decisions_count_in_the_shares():
    log = Feedback(["a", "b", "b", "b"] * 50, [0, 1, 1, 0] * 50, [0.5, 0.5, 1, 1] * 50)
    report = policy_report("a", None, log, keep_certain=True)
    assert report.action_shares == {"a": 0.5, "b": 0.5}


def other_kinds():
    rng, n = np.random.default_rng(0), 400
    x, losses = contexts(n, 1), rng.random(n)
    items = Candidates.from_context(x, np.eye(2))
    coin = rng.integers(2, size=n)
    yield np.full((n, 2), 0.6), x, Feedback(rng.integers(2, size=(n, 2)), losses, 0.25)
    yield FixedPolicy(0), items, Feedback(coin, losses, 0.5)
    slates = RankingFeedback(np.column_stack([coin, 1 - coin]), losses, np.full(n, 0.5))
    yield FixedPolicy(np.tile([0, 1], (n, 1))), items, slates
    yield FixedPolicy(0.4), x, ContinuousFeedback(rng.random(n), losses, 1.0)


@pytest.mark.parametrize("log", list(other_kinds()))
def test_other_kinds_of_action_have_no_single_actions(log):
    report = policy_report(*log, segments=np.arange(400) % 2)
    assert report.versus_logger == compare(*log)
    assert (report.versus_best_action, report.action_risks) == (None, {})
    assert list(report.segments) == [0, 1]
    assert "Single actions are left out" in repr(report)


def test_many_actions_show_the_leading_ones():
    log = run_trial(np.tile(np.arange(30.0), (1500, 1)), noise=0.1)
    report = policy_report(FixedPolicy(7), None, log)
    assert len(report.action_risks) == 30
    assert repr(report).count("for all") == 6
    assert "24 other actions" in repr(report)


def test_it_reads_in_the_users_own_outcome_and_sign():
    log = Feedback(["<b>", "none"] * 200, [-1, 0, 0, 0] * 100, 0.5)
    report = policy_report("<b>", None, log, outcome="visits", higher_is_better=True)
    assert "mean visits is 0.50 against 0.25" in repr(report)
    assert "+0.25" in repr(report)
    assert "-0." not in repr(report).split("Against")[0]
    assert "&lt;b&gt; for all" in report._repr_html_()
    fields = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert fields["action_risks"]["<b>"]["risk"] == -0.5
