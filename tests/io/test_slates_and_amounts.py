"""Tables of rankings, and of continuous actions."""

import pytest

from skcrm import ContinuousFeedback, RankingFeedback
from skcrm.io import read_table

pd = pytest.importorskip("pandas")

SLOTS = {"decision": "query", "position": "slot", "reward": "click"}
SLATES = """query,item,slot,click,p,m
a,tea,2,1,0.5,0.3
a,soup,,,,
b,tea,NA,,,
a,jam,1,0,0.25,0.2
b,jam,1,3,0.75,0.6
"""
DOSES = {"action": "dose", "loss": "harm", "propensity": "d", "continuous": True}
AMOUNTS = "age,dose,harm,d\n31,1052.77,2,2.5\n58,3,0,0.125\n"


def german(text):
    return text.replace(",", ";").replace(".", ",").replace("1052", "1.052")


@pytest.mark.parametrize("how", ["csv", "german", "frame"])
def test_slates_come_in_the_order_of_their_slots(save, how):
    source = save(german(SLATES) if how == "german" else SLATES)
    source = pd.read_csv(source) if how == "frame" else source
    X, feedback = read_table(source, **SLOTS, propensity="p", marginal="m")
    assert isinstance(feedback, RankingFeedback)
    assert X.features.to_dict("list") == {"item": ["tea", "soup", "jam", "tea", "jam"]}
    assert feedback.slates.tolist() == [[2, 0], [1, -1]]
    assert feedback.losses.tolist() == [[0, -1], [-3, 0]]
    assert feedback.propensities.tolist() == [[0.25, 0.5], [0.75, 1]]
    assert feedback.marginals.tolist() == [[0.2, 0.3], [0.6, 1]]


def test_either_kind_of_probability_is_enough(save):
    path = save(SLATES)
    assert read_table(path, **SLOTS, propensity="p")[1].marginals is None
    _, feedback = read_table(path, **SLOTS, marginal=0.25)
    assert (feedback.propensities, feedback.marginals[0].tolist()) == (None, [0.25] * 2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tea,2", "tea,1", "line 5.*decision 'a' has slot 1 where 2 is due"),
        ("tea,2", "tea,3", "line 2.*decision 'a' has slot 3 where 2 is due"),
        ("tea,2", "tea,0", "line 2.*decision 'a' has slot 0 where 1 is due"),
        ("b,jam,1", "b,jam,", "line 4.*decision 'b' has no shown row"),
        ("1,3,", "1,,", "line 6, column 'click': an empty cell"),
        ("0.6", "60", "line 6, column 'm'.*percent"),
    ],
)
def test_a_fault_in_a_slate_is_named(save, old, new, message):
    with pytest.raises(ValueError, match=message):
        read_table(save(SLATES.replace(old, new)), **SLOTS, marginal="m")


@pytest.mark.parametrize("text", [AMOUNTS, german(AMOUNTS)])
def test_amounts_and_densities(save, text):
    X, feedback = read_table(save(text), **DOSES)
    assert isinstance(feedback, ContinuousFeedback) and list(X) == ["age"]
    assert feedback.actions.tolist() == [1052.77, 3]
    assert feedback.densities.tolist() == [2.5, 0.125]
    _, feedback = read_table(save(text), **DOSES | {"propensity": 4})
    assert feedback.densities.tolist() == [4, 4]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.125", "0", "line 3, column 'd': a density must be positive"),
        ("58,3", "58,high", "line 3, column 'dose': 'high' is not a number"),
    ],
)
def test_a_fault_in_an_amount_is_named(save, old, new, message):
    with pytest.raises(ValueError, match=message):
        read_table(save(AMOUNTS.replace(old, new)), **DOSES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (SLOTS, "never assumed"),
        (SLOTS | {"marginal": "m", "action": "a"}, "takes the place of action="),
        (SLOTS | {"marginal": "m", "decision": None}, "needs decision="),
        (DOSES | {"marginal": "m"}, "marginal= is for slates"),
        (DOSES | {"decision": "id"}, "one row per decision"),
        (DOSES | {"propensity": {1: 0.5}}, "With continuous=True"),
        (DOSES | {"propensity": [0.5]}, "Add values per row as a column"),
    ],
)
def test_arguments_that_do_not_go_together(options, message):
    with pytest.raises(ValueError, match=message):
        read_table("unread", **options)
