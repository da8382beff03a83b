"""What the built-in members learn, against known best actions and losses."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skcrm import Candidates, Feedback, StackedPOEMClassifier
from skcrm._learners.stack import tree_members
from skcrm.exceptions import NoFeedbackWarning, OverlapWarning
from tests.estimators.logs import SPACES


def crossed_log(space, n_rows, seed=0):
    """Return contexts, a uniform logger's feedback, and the truth of `predict_loss`.

    What an action adds to the loss has the sign of a product of two features.
    """
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n_rows, 3))
    effects = np.sign(X * np.roll(X, 1, axis=1))[:, : 2 if space == "binary" else 3]
    if space == "multilabel":
        actions = rng.integers(2, size=effects.shape)
        return (
            X,
            Feedback(actions, (actions * effects).sum(1), 1 / 8 + 0 * X[:, 0]),
            effects,
        )
    losses = 10 + 2 * X[:, :1] + effects
    counts = np.full(n_rows, losses.shape[1])
    if space == "candidates":
        counts = rng.integers(2, 4, n_rows)
        is_offered = np.arange(3) < counts[:, None]
        features = np.stack([X, np.roll(X, 1, axis=1), np.repeat(X[:, :1], 3, 1)], 2)
        X, losses = (
            Candidates(features[is_offered], counts),
            np.where(is_offered, losses, np.inf),
        )
    actions = rng.integers(counts)
    return X, Feedback(actions, losses[np.arange(n_rows), actions], 1 / counts), losses


@cache
def fitted(space):
    X, feedback, truth = crossed_log(space, 1000)
    model = StackedPOEMClassifier(cv=2, random_state=0)
    return model, model.fit_predict_loss(X, feedback), truth


def error(table, truth):
    assert_array_equal(np.isinf(table), np.isinf(truth))
    is_offered = np.isfinite(truth)
    return np.abs(table[is_offered] - truth[is_offered]).mean()


@pytest.mark.parametrize("space", SPACES)
def test_learns_effects_that_no_line_can_follow(space):
    model, (X, _, truth) = fitted(space)[0], crossed_log(space, 500, seed=1)
    if space == "multilabel":
        assert np.mean(model.predict(X) != (truth < 0)) < 0.1
    else:
        assert (
            np.mean(truth[np.arange(500), model.predict(X)] > truth.min(axis=1)) < 0.06
        )
    drawn, _ = model.sample(X, random_state=0)
    assert model.action_space_ == space
    assert model.predict_loss(X).shape == model.predict_proba(X).shape
    assert error(model.predict_loss(X), truth) < 0.5
    assert np.mean(drawn != model.predict(X)) < 0.3


@pytest.mark.parametrize("space", SPACES)
def test_held_out_losses_are_no_better_than_those_of_new_rows(space):
    model, held_out, truth = fitted(space)
    X, _, new_truth = crossed_log(space, 500, seed=1)
    assert error(model.predict_loss(X), new_truth) < error(held_out, truth) < 0.5


def test_results_show_each_member_and_the_stack():
    model, _, truth = fitted("multiclass")
    results = pd.DataFrame(model.cv_results_).set_index("learner")
    assert list(results.index) == [*model.weights_, "stack"]
    assert results.risk["stack"] == pytest.approx(truth.min(axis=1).mean(), abs=0.15)
    assert results.risk["logger"] == pytest.approx(truth.mean(), abs=0.15)
    assert results.std_error["stack"] < 1e-9 < results.std_error["logger"]
    kept = {name for name, weight in model.weights_.items() if weight > 0}
    assert set(model._stack["members"]) == kept
    assert "ridge" not in kept


def test_threads_and_the_unit_of_the_loss_change_nothing():
    X, feedback, _ = crossed_log("binary", 1000)
    moved = Feedback(
        feedback.actions, 0.37 * feedback.losses - 50, feedback.propensities
    )
    model, other = (
        fitted("binary")[0],
        StackedPOEMClassifier(cv=2, random_state=0, n_jobs=2),
    )
    other.fit(X, moved)
    assert_array_equal(other.predict_proba(X), model.predict_proba(X))
    assert_allclose(other.predict_loss(X), 0.37 * model.predict_loss(X) - 50)


@pytest.mark.parametrize("space", ["multiclass", "candidates"])
def test_a_row_gets_the_same_answer_in_any_batch(space, monkeypatch):
    model, X = (
        pickle.loads(pickle.dumps(fitted(space)[0])),
        crossed_log(space, 50, 1)[0],
    )
    whole = model.predict_proba(X), model.predict_loss(X)
    monkeypatch.setattr("skcrm._estimators.stack._BATCH_ROWS", 7)
    assert_allclose(model.predict_proba(X), whole[0], rtol=1e-9)
    assert_allclose(model.predict_loss(X), whole[1], rtol=1e-9)


def test_frames_may_hold_categories_text_and_gaps():
    rng = np.random.default_rng(0)
    town, word = rng.choice(["Oslo", "Rome"], 400), rng.choice(["cheap", "dear"], 400)
    frame = pd.DataFrame(
        {
            "town": pd.Categorical(town),
            "note": [f"{w} offer of day {i}" for i, w in enumerate(word)],
            "age": np.where(rng.random(400) < 0.3, np.nan, rng.normal(size=400)),
        }
    )
    best = np.where(
        frame.age.isna() | ((town == "Oslo") & (word == "dear")), "mail", "sms"
    )
    actions = rng.choice(["mail", "sms"], 400)
    model = StackedPOEMClassifier(cv=2, random_state=0)
    model.fit(frame[:300], actions[:300], (actions != best)[:300], [0.5] * 300)
    assert np.mean(model.predict(frame[300:]) == best[300:]) > 0.95
    assert list(model.feature_names_in_) == ["town", "note", "age"]
    assert model.predict(frame[:1].assign(town="Bern", age=np.nan)) == ["mail"]
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame.drop(columns="age"))


def test_wide_sparse_input_gets_only_linear_members():
    rng = np.random.default_rng(0)
    words = np.c_[rng.integers(2, size=300), rng.integers(2, 50_000, (300, 9))]
    X = sparse.csr_array(
        (np.ones(3000), words.ravel(), np.arange(0, 3001, 10)), (300, 50_000)
    )
    actions = rng.integers(2, size=300)
    model = StackedPOEMClassifier(cv=2, random_state=0)
    model.fit(X[:200], actions[:200], (actions != words[:, 0])[:200], [0.5] * 200)
    assert set(model.weights_) == {"ridge", "action_means", "logger", "logistic"}
    assert_array_equal(model.predict(X[200:]), words[200:, 0])


def test_many_actions_get_no_model_each():
    rng = np.random.default_rng(0)
    X, actions = rng.integers(2, size=(800, 1)), rng.integers(40, size=800)
    model = StackedPOEMClassifier(cv=2, random_state=0)
    model.fit(X, actions, actions != 7 * X[:, 0], [1 / 40] * 800)
    assert not {"loss_forest", "gain_forest", "boosting"} & set(model.weights_)
    assert model.predict([[0], [1]]).tolist() == [0, 7]


def test_two_lucky_rows_do_not_make_an_action_the_best():
    rng = np.random.default_rng(0)
    X, actions = rng.normal(size=(600, 2)), rng.integers(2, size=600)
    losses, propensities = 1.0 * (actions != (X[:, 0] > 0)), np.full(600, 0.499)
    losses += rng.normal(size=600)
    actions[:2], losses[:2], propensities[:2] = 2, -2.0, 0.002
    model = StackedPOEMClassifier(cv=2, random_state=0).fit(
        X, actions, losses, propensities
    )
    assert np.mean(model.predict(rng.normal(size=(1000, 2))) == 2) < 0.02


def test_forests_keep_to_their_bound_on_size(monkeypatch):
    monkeypatch.setattr(tree_members, "_MOST_BYTES", 2e5)
    X, feedback, _ = crossed_log("multiclass", 600)
    model = StackedPOEMClassifier(cv=2, random_state=0, policies=[]).fit(X, feedback)
    forests = [m for name, m in model._stack["members"].items() if "forest" in name]
    assert forests
    assert all(len(pickle.dumps(forest)) < 2.5e5 for forest in forests)


def test_sampled_trees_still_see_a_rare_action(monkeypatch):
    monkeypatch.setattr(tree_members, "_MOST_ROWS_PER_TREE", 30)
    X, actions = (
        np.random.default_rng(0).normal(size=(600, 1)),
        np.arange(600) % 12 == 0,
    )
    losses, propensities = actions != (X[:, 0] > 0), np.where(actions, 1 / 12, 11 / 12)
    model = StackedPOEMClassifier(cv=2, random_state=0, policies=[])
    results = model.fit(X, actions, losses, propensities).cv_results_
    assert results["risk"][results["learner"].index("loss_forest")] < 0.15


def test_the_ridge_is_not_given_a_second_linear_baseline():
    rng = np.random.default_rng(0)
    X, actions = rng.normal(size=(300, 40)), rng.integers(2, size=300)
    losses = X.sum(axis=1) + actions * X[:, 0]
    model = StackedPOEMClassifier(cv=2, random_state=0, policies=[])
    effects = np.diff(model.fit(X, actions, losses, 0.5).predict_loss(X))[:, 0]
    assert np.abs(effects - X[:, 0]).mean() < 0.05
    assert [name for name, weight in model.weights_.items() if weight] == ["ridge"]


def test_true_labels_are_learned_by_the_policies():
    X, _, truth = crossed_log("binary", 400)
    y = truth[:, 0] - 2 * X[:, 0] > 10
    with pytest.warns(NoFeedbackWarning):
        model = StackedPOEMClassifier(cv=2, random_state=0).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.9
    assert_allclose(model.predict_loss(X), 1 - model.predict_proba(X), atol=1e-12)


def test_equal_losses_warn_and_are_predicted():
    X, feedback, _ = crossed_log("binary", 40)
    with pytest.warns(OverlapWarning, match="Every logged loss is equal"):
        model = StackedPOEMClassifier(cv=2).fit(
            X, feedback.actions, [3] * 40, [0.5] * 40
        )
    assert_allclose(model.predict_loss(X), 3)
