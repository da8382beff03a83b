import sqlite3
from contextlib import closing
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import sparse
from sklearn.dummy import DummyRegressor

from skcrm import Candidates, Feedback, PolicyTreeClassifier
from skcrm._learners.tree import split_search
from tests.decisions.trials import contexts, run_trial

NO_MODEL = DummyRegressor(strategy="constant", constant=0)


def exact_tree(**settings):
    defaults = {"min_samples_leaf": 1, "prune": False, "loss_model": NO_MODEL}
    return PolicyTreeClassifier(**defaults | settings)


def all_splits(X):
    for _, column in X.items():
        gaps, values = column.isna().to_numpy(), sorted(column.dropna().unique())
        if column.dtype.kind == "f":
            sets = [values[: n + 1] for n in range(len(values))]
        else:
            sets = [s for n in range(len(values)) for s in combinations(values, n + 1)]
        for chosen in sets:
            yield column.isin(chosen).to_numpy()
            yield column.isin(chosen).to_numpy() | gaps


def least_total(scores, splits, rows, depth, least):
    best = scores[rows].sum(axis=0).min() if rows.sum() >= least else np.inf
    for split in splits if depth else []:
        sides = rows & split, rows & ~split
        totals = [least_total(scores, splits, s, depth - 1, least) for s in sides]
        best = min(best, sum(totals))
    return best


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("depth", "least"), [(1, 1), (2, 1), (2, 12)])
def test_the_search_equals_brute_force(seed, depth, least):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "number": rng.choice([-1.5, 0, 2, 2.1, 7], 80),
            "with_gaps": rng.choice([1, 2, 3, np.nan], 80),
            "category": rng.choice(np.array(["a", "b", "c", "d", None]), 80),
        }
    )
    log = run_trial(np.zeros((80, 3)), seed)
    scores = np.eye(3)[log.actions] * 3 * log.losses[:, None]
    tree = exact_tree(max_depth=depth, min_samples_leaf=least).fit(X, log)
    expected = least_total(scores, list(all_splits(X)), np.full(80, True), depth, least)
    assert scores[np.arange(80), tree.predict(X)].sum() == approx(expected)
    assert np.bincount(tree.apply(X)).min() >= least


def test_a_deeper_tree_looks_two_levels_ahead():
    X = np.sign(contexts(1000, 4))
    crossed = 3 * X[:, 0] * X[:, 1], X[:, 2] * X[:, 3]
    effect = np.where(crossed[0] > 0, -3, crossed[1] + 0.5)
    log = run_trial(np.column_stack([0 * effect, effect]), noise=0.1)
    tree = PolicyTreeClassifier(max_depth=4, random_state=0).fit(X, log)
    assert tree.predict(X).tolist() == (effect < 0).tolist()


def test_without_an_effect_the_tree_is_mostly_one_leaf():
    sizes = []
    for seed in range(10):
        X = contexts(600, 2, seed)
        log = run_trial(np.tile(X[:, :1], 2), seed)
        sizes.append(PolicyTreeClassifier(random_state=0).fit(X, log).n_leaves_)
    assert sizes.count(1) >= 9
    assert PolicyTreeClassifier(prune=False).fit(X, log).n_leaves_ > 1


def test_noise_that_groups_share_is_no_effect():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), 50)
    X, log = contexts(40, 2)[groups], run_trial(np.zeros((40, 2)))[groups]
    X += rng.normal(0, 1e-3, X.shape)
    tree = PolicyTreeClassifier(random_state=0)
    assert tree.fit(X, log).n_leaves_ > 1
    assert tree.fit(X, log, groups=groups).n_leaves_ == 1


def test_many_categories_split_by_sets_and_do_not_crowd_out_a_number():
    rng = np.random.default_rng(0)
    shops, x = rng.integers(60, size=3000), rng.integers(10, size=3000)
    X = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "x": x})
    tree = PolicyTreeClassifier(max_depth=1, random_state=0)
    tree.fit(X, run_trial(np.column_stack([0 * x, shops % 2 - 0.5]), noise=0.3))
    assert np.mean(tree.predict(X) == 1 - shops % 2) == 1
    tree.fit(X, run_trial(np.column_stack([0 * x, 0.2 * np.sign(x - 4.5)])))
    assert tree.export_text().startswith("if x <= ")


def test_an_action_is_not_served_on_the_word_of_two_rows():
    X, log = contexts(1000, 2), run_trial(np.zeros((1000, 2)))
    actions, losses, chances = log.actions.copy(), log.losses.copy(), np.full(1000, 0.5)
    actions[:2], losses[:2], chances[:2] = 2, -3, 0.001
    log = Feedback(actions, losses, chances)
    tree = PolicyTreeClassifier(prune=False).fit(X, log)
    assert 2 not in tree.predict(X)
    assert 2 not in tree.predict_loss(X).argmin(axis=1)
    assert 2 in exact_tree().fit(X, log).predict(X)


def test_predict_loss_is_on_the_scale_of_the_log():
    X = contexts(4000, 2).round(1)
    truth = 100 + np.column_stack([0 * X[:, 0], np.where(X[:, 0] > 0, 3, -2)])
    tree = PolicyTreeClassifier(random_state=0).fit(X, run_trial(truth))
    assert tree.predict_loss(X) == approx(truth, abs=0.15)


def test_weights_count():
    X, log = [[0], [0]] * 20, Feedback(["a", "b"] * 20, [0, 1, 3, 1] * 10, [0.5] * 40)
    assert exact_tree().fit(X, log).predict([[0]]) == "b"
    assert (
        exact_tree().fit(X, log, sample_weight=[9, 9, 1, 1] * 10).predict([[0]]) == "a"
    )


def test_wide_input_keeps_the_columns_that_matter(monkeypatch):
    X = contexts(600, 100).round()
    log = run_trial(
        np.column_stack([0 * X[:, 0], 0.5 - (X[:, [70, 90]] >= 0).all(1)]), noise=0.1
    )
    sizes, best_roots = [], split_search.Search._best_roots

    def counting(self, splits, *others):
        sizes.append(len(splits))
        return best_roots(self, splits, *others)

    monkeypatch.setattr(split_search.Search, "_best_roots", counting)
    wide = sparse.hstack([sparse.csr_array((600, 2**12)), X])
    text = PolicyTreeClassifier(prune=False).fit(wide, log).export_text()
    assert f"x{2**12 + 70} > -1" in text
    assert f"x{2**12 + 90} > -1" in text
    assert sizes == [78]


def test_rules_are_in_the_users_names_and_units():
    X = pd.DataFrame({"spent": [100.0, 900, np.nan, 900], "town": ["A", "A", "B", "B"]})
    X = X.iloc[np.repeat(range(4), 50)]
    is_called = np.repeat([False, True, False, False], 50)
    losses = np.column_stack([~is_called, is_called])
    log = run_trial(losses, noise=0, names=["call", "mail"])
    assert PolicyTreeClassifier(random_state=0).fit(X, log).export_text().split(
        "\n"
    ) == [
        "if spent <= 500 (or missing): mail (50% of rows)",
        "if spent > 500 and town is 'A': call (25% of rows)",
        "if spent > 500 and town is not 'A': mail (25% of rows)",
    ]


def awkward_table(seed, towns, gaps):
    rng = np.random.default_rng(seed)
    days = pd.to_timedelta(rng.integers(0, 9000, 400), unit="h")
    table = pd.DataFrame(
        {
            'a "b"; --': rng.choice([*rng.normal(size=99), np.inf], 400).astype("f4"),
            "town's": rng.choice(towns, 400),
            "level": pd.Categorical(rng.integers(len(towns), size=400)),
            "member": pd.array(rng.random(400) < 0.5, dtype="boolean"),
            "joined": pd.Timestamp("2021-01-01") + days,
        }
    )
    return table.mask(rng.random(table.shape) < gaps)


@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("columns", [[0], [1], [2], [3], [4], [0, 1, 2, 3, 4]])
def test_sql_decides_as_predict_does(columns, gaps):
    towns = ["O'Hare", "x'); DROP TABLE t; --", "1", "a\nb", ""]
    X = awkward_table(0, towns, gaps).iloc[:, columns]
    new = awkward_table(1, [*towns, "unseen"], 0.2).iloc[:, columns]
    codes = X.iloc[:, 0].astype(object).factorize(sort=True)[0]
    log = run_trial(-np.eye(3)[codes % 3], names=["it's", 'b"', "NULL"])
    tree = exact_tree(max_depth=3).fit(X, log)
    assert tree.n_leaves_ > 1
    with closing(sqlite3.connect(":memory:")) as database:
        for table in X, new:
            table.to_sql("t", database, if_exists="replace", index=False)
            found = database.execute(f"SELECT {tree.export_sql()} FROM t").fetchall()
            assert [action for (action,) in found] == tree.predict(table).tolist()


def test_a_single_leaf_has_text_and_sql():
    tree = exact_tree().fit([[0]] * 40, Feedback([3, 4] * 20, [1, 0] * 20, [0.5] * 40))
    assert tree.export_text() == "always: 4 (100% of rows)"
    with closing(sqlite3.connect(":memory:")) as database:
        assert database.execute(f"SELECT {tree.export_sql()}").fetchall() == [(4,)]


def test_refusals():
    X, log = contexts(40, 2), run_trial(np.zeros((40, 2)))
    with pytest.raises(ValueError, match=r"max_depth must be an integer in \[0, 10\]"):
        PolicyTreeClassifier(max_depth=11).fit(X, log)
    with pytest.raises(ValueError, match="from a fixed set"):
        exact_tree().fit(X, Feedback(X > 0, log.losses, log.propensities))
    with pytest.raises(ValueError, match="from a fixed set"):
        exact_tree().fit(Candidates.from_context(X, np.eye(2)), log)
    with pytest.raises(ValueError, match="Only one action"):
        exact_tree().fit(X, Feedback([0] * 40, log.losses, log.propensities))
    with pytest.raises(ValueError, match="held numbers in fit"):
        exact_tree().fit(X, log).predict([["n/a", "n/a"]])
