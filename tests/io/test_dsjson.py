import json

import pytest

from skcrm.io import SkippedRowsWarning, read_dsjson, read_vw


def line(**changes):
    event = {
        "_label_cost": -1,
        "_label_probability": 0.25,
        "_labelIndex": 1,
        "c": {"age": 31, "_multi": [{"id": "tea"}, {"id": "soup"}]},
    }
    return json.dumps({k: v for k, v in (event | changes).items() if v is not None})


def test_features_are_those_of_the_same_log_as_text(save):
    context = {
        "_multi": [{"_tag": "x", "i": {"id": "tea"}}, {"_text": "hot soup", "n": 2}],
        "on": True,
        "off": False,
        "none": None,
        "zero": 0,
        "_note": "ignored",
        "user": {"age": 31, "home": {"town": "Oslo"}},
        "seen": [{"a": 1}, {"a": 2}],
        "vector": [4, 0, 5],
    }
    text = """shared | on |user age:31 |home town=Oslo |seen a:3 |vector :4 :0 :5
        |i id=tea
        0:-1:0.25 | hot soup n:2"""
    X, feedback = read_dsjson(save(line(c=context)))
    assert (X.features != read_vw(save(text))[0].features).nnz == 0
    assert (feedback.actions, feedback.losses, feedback.propensities) == (1, -1, 0.25)
    assert feedback.row_weight is None


def test_the_index_overrides_the_action_number_and_the_ranking(save):
    lines = line(_label_Action=1, a=[1, 2]), line(_labelIndex=None, _label_Action=1)
    assert read_dsjson(save("\n".join(lines)))[1].actions.tolist() == [1, 0]


def test_a_dropped_row_weighs_more(save):
    _, feedback = read_dsjson(save(f"{line(pdrop=0.75)}\n{line()}"))
    assert feedback.row_weight.tolist() == [4, 1]


def test_rows_marked_to_be_skipped_are_counted(save):
    unlabelled = line(_label_cost=None, _label_probability=None)
    path = save("\n".join([line(), line(pdrop=1), line(_skipLearn=True), unlabelled]))
    with pytest.warns(SkippedRowsWarning) as caught:
        assert len(read_dsjson(path)[0]) == 1
    assert caught[0].message.counts == {"pdrop of 1": 1, "_skipLearn": 1, "no label": 1}
    assert len(read_dsjson(path, feedback=False)[0]) == 4


@pytest.mark.parametrize("chunk_size", [None, 1])
def test_a_stray_object_and_a_truncated_line(save, chunk_size):
    stray = '{"EventId": "a"}'
    path = save("\n".join([line(), line(), stray, line()[:40]]))
    with pytest.raises(ValueError, match=r'line 3: not a decision.*on_error="skip"'):
        list(read_dsjson(path, chunk_size=chunk_size))
    with pytest.warns(SkippedRowsWarning, match="first at line 4") as caught:
        parts = list(read_dsjson(path, on_error="skip", chunk_size=chunk_size))
    assert len(parts if chunk_size else parts[1]) == 2
    assert caught[0].message.counts == {"not a decision": 1, "invalid JSON": 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (line(_labelIndex=2), "bad action"),
        (line(_labelIndex=-1), "bad action"),
        (line(_labelIndex=0.5), "bad action"),
        (line(_label_cost=float("nan")), "bad cost"),
        (line(_label_cost=10**400), "bad cost"),
        (line(_label_probability=None), "_label_probability .* missing"),
        (line(_label_probability=25), "percent"),
        (line(pdrop=1.5), "pdrop"),
        (line(_skipLearn="false"), "_skipLearn"),
        (line(_outcomes=[]), "another kind"),
        (line(_label_ca={}), "another kind"),
        (line(c={"_multi": [{}], "_slots": []}), "another kind"),
        (line(c={"_multi": []}), "no actions"),
        (line(c={"_multi": [{}, {"tags": ["a"]}]}), "objects and numbers"),
        (f"[{line()}]", "one object per line"),
        ('{"c":' + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_line_is_named_with_its_cause(save, text, cause):
    with pytest.raises(ValueError, match=f"line 3: .*{cause}"):
        read_dsjson(save(f"{line()}\n\n{text}"))


def test_many_brackets_are_not_deep_nesting(save):
    context = {"note": "[{" * 200, "_multi": [{"i": {"n": n}} for n in range(200)]}
    assert read_dsjson(save(line(c=context)))[0].counts.tolist() == [200]


@pytest.mark.parametrize("feedback", [True, False])
def test_rewards_and_checkpoints_are_counted_and_passed_over(save, feedback):
    reward = '{"RewardValue": 1, "EventId": "a"}'
    path = save("\n".join([line(), reward, "[CHECKPOINT 12:00]", reward, line()]))
    with pytest.warns(SkippedRowsWarning) as caught:
        assert len(read_dsjson(path, feedback=feedback)[0]) == 2
    assert caught[0].message.counts == {"reward only": 2, "checkpoint": 1}


def test_the_labels_keys_are_read_in_any_letter_case(save):
    text = line().replace("_cost", "_Cost").replace("_probability", "_PROBABILITY")
    numbered = line(_labelIndex=None, _label_action=1)
    _, feedback = read_dsjson(save(f"{text.replace('Index', 'index')}\n{numbered}"))
    assert feedback.actions.tolist() == [1, 0]
    assert (feedback.losses[0], feedback.propensities[0]) == (-1, 0.25)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (line(c=None, age=31, _multi=[{"id": "tea"}, {"id": "soup"}]), "--json"),
        (line(c={"age": 31}, _multi=[{"id": "tea"}, {"id": "soup"}]), "--json"),
        ('{"_label": "1:0:0.5", "age": 31}', "--json"),
        (line(c={"_multi": [{"__aid": 7}, {"__aid": 8}]}), "__aid"),
    ],
    ids=range(4),
)
def test_related_formats_are_refused_by_name(save, text, name):
    with pytest.raises(ValueError, match=f"line 1: .*{name}"):
        read_dsjson(save(text))
