"""Tables with a row for each candidate of a decision."""

import numpy as np
import pytest

from skcrm import Candidates
from skcrm.io import read_table

pd = pytest.importorskip("pandas")

ROLES = {"decision": "view", "action": "shown", "reward": "click", "propensity": "p"}
CLEAN = """view,item,price,shown,click,p
v9,tea,2.5,0,,
v9,soup,1200,1,1,0.25
v9,jam,3,0,,
v1,tea,2.5,1,0,0.5
v1,jam,3,0,,
v5,soup,4,1,1,1
"""
HEADER, *ROWS = CLEAN.splitlines()


def assert_clean(X, feedback):
    assert isinstance(X, Candidates)
    assert X.counts.tolist() == [3, 2, 1]
    assert X.features.to_dict("list") == {
        "item": ["tea", "soup", "jam", "tea", "jam", "soup"],
        "price": [2.5, 1200, 3, 2.5, 3, 4],
    }
    assert feedback.actions.tolist() == [1, 0, 0]
    assert feedback.losses.tolist() == [-1, 0, -1]
    assert feedback.propensities.tolist() == [0.25, 0.5, 1]


def in_order(*rows):
    return "\n".join([HEADER, *(ROWS[row] for row in rows)])


SAVED = {
    "clean": CLEAN,
    "scattered": in_order(0, 3, 5, 1, 4, 2),
    "german": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "title and empty rows": "Ads, May\n\n" + CLEAN.replace("\nv1", "\n,,,,,\n\nv1"),
    "spaces": CLEAN.replace("v9,s", " v9 , s"),
    "truth values": CLEAN.replace(",0,,", ",FALSE,,").replace("0,1,1,", "0,TRUE,Y,"),
    "blank if not chosen": CLEAN.replace(",0,,", ",,,"),
    "other rows filled": CLEAN.replace(",0,,", ",0,NULL,0"),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_long_table_reads_the_same_however_it_was_saved(save, how):
    assert_clean(*read_table(save(SAVED[how]), **ROLES))


@pytest.mark.parametrize("kind", ["pandas", "polars", "parquet", "json"])
def test_other_sources(save, kind):
    source = pd.read_csv(save(SAVED["scattered"])).astype({"view": "category"})
    if kind == "polars":
        source = pytest.importorskip("polars").from_pandas(source)
    elif kind == "parquet":
        source = save(source.to_parquet(row_group_size=2))
    elif kind == "json":
        source = save(source.to_json(orient="records", lines=True))
    X, feedback = read_table(source, **ROLES)
    assert_clean(X, feedback)
    index = [0, 3, 5, 1, 4, 2] if kind == "pandas" else list(range(6))
    assert X.features.index.tolist() == index


def test_contexts_alone_and_one_propensity(save):
    path = save(CLEAN)
    X, feedback = read_table(path, decision="View", action=None, propensity=None)
    assert (X.counts.tolist(), X.shape[1], feedback) == ([3, 2, 1], 5, None)
    _, feedback = read_table(path, **ROLES | {"propensity": 0.2})
    assert feedback.propensities.tolist() == [0.2] * 3


@pytest.mark.parametrize("size", [1, 2, 7, 40, 41])
def test_chunks_hold_whole_decisions_even_across_files(save, size):
    counts = np.random.default_rng(0).integers(1, 6, 40)
    table = pd.DataFrame({"view": np.arange(40).repeat(counts), "click": 0, "p": 0.5})
    table = table.assign(shown=~table["view"].duplicated("last"), n=table.index)
    paths = [save(table[i : i + 13].to_csv(index=False)) for i in table.index[::13]]
    for source in table, paths:
        chunks = list(read_table(source, **ROLES, chunk_size=size))
        assert {len(X) for X, _ in chunks[:-1]} <= {size}
        assert [n for X, _ in chunks for n in X.counts] == counts.tolist()
        assert [n for X, _ in chunks for n in X.features["n"]] == list(table.index)
        assert [a + 1 for _, y in chunks for a in y.actions] == counts.tolist()


def test_chunks_refuse_a_decision_whose_rows_are_apart(save):
    path = save(in_order(0, 1, 3, 4, 5, 2))
    with pytest.raises(ValueError, match=r"line 7.*decision 'v9'.*adjacent"):
        list(read_table(path, **ROLES, chunk_size=1))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2.5,1,0", "2.5,0,0", "line 5, column 'shown': decision 'v1' has no chosen"),
        ("v1,jam,3,0", "v1,jam,3,1", "line 6.*decision 'v1' has two chosen rows"),
        ("v1,jam", ",jam", "line 6, column 'view': the decision is missing"),
        ("4,1,1", "4,2,1", "line 7.*must be 0 or 1.*marks each decision's chosen"),
        ("1,0,0.5", "1,,0.5", "line 5, column 'click': an empty cell"),
        ("0,0.5", "0,50", "line 5, column 'p'.*percent"),
    ],
)
def test_a_fault_is_named(save, old, new, message):
    with pytest.raises(ValueError, match=message):
        read_table(save(CLEAN.replace(old, new)), **ROLES)


@pytest.mark.parametrize("change", [{"action": ["a", "b"]}, {"propensity": {0: 1}}])
def test_arguments_that_a_long_table_cannot_use(change):
    with pytest.raises(ValueError, match="With decision="):
        read_table("unread", **ROLES | change)
