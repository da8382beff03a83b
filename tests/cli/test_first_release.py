"""Tables still mean to a model of version 0.1.0 what they meant when it learned."""

import hashlib
import io
import json
from decimal import Decimal

import joblib
import numpy as np
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder

from skcrm import MaxEntClassifier

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

N_ROWS = 200
KINDS, TAKEN = np.random.default_rng(0).integers(2, size=(2, N_ROWS))
MISSES = (KINDS != TAKEN) * 1500
DECIMALS = pa.decimal128(38, 9)
# Two cells as a file stores them, and the text that 0.1.0 made of them.
COLUMNS = {
    "duration": (pa.array([0, 90_000], pa.duration("ms")), ["0", "90000"]),
    "decimal": (pa.array(map(Decimal, "01"), DECIMALS), ["0E-9", "1.000000000"]),
    "one number": (pa.array(["2", "2.0"]), ["2", "2.0"]),
    "gap": (pa.array(["4", "[NULL]"]), ["4", "[NULL]"]),
    "truth": (pa.array(["f", "t"]), ["f", "t"]),
}


def save_as_released(path, kinds, best, logged):
    """Save what ``skcrm learn`` did: a model that takes the best action of a kind."""
    encode = [("categories", OneHotEncoder(handle_unknown="warn"), ["x"])]
    steps = [("encoder", ColumnTransformer(encode)), ("policy", MaxEntClassifier())]
    model = Pipeline(steps).fit(pd.DataFrame({"x": kinds}), best)
    columns = [logged.tolist(), MISSES.astype(float).tolist(), [0.5] * N_ROWS]
    model.skcrm_log_ = {
        "format": "table",
        "action": ["a"],
        "propensity": "p",
        "loss": "wait",
        "reward": None,
        "action_is_text": True,
        "decimal": None,
        "numbers": [],
        "categories": ["x"],
        "loss_range": [0.0, 1500.0],
        "n_rows": N_ROWS,
        "digest": hashlib.sha256(json.dumps(columns).encode()).hexdigest(),
    }
    joblib.dump(model, path)


@pytest.mark.parametrize(("stored", "texts"), COLUMNS.values(), ids=COLUMNS)
def test_categories_actions_and_losses_read_as_they_did(skcrm, tmp_path, stored, texts):
    model, log, texts = tmp_path / "model", tmp_path / "log", np.array(texts, object)
    save_as_released(model, texts[KINDS], texts[KINDS], texts[TAKEN])
    waits = pa.array(MISSES, pa.duration("ms"))
    columns = {"x": stored.take(KINDS), "a": stored.take(TAKEN), "wait": waits}
    parquet.write_table(pa.table(columns | {"p": [0.5] * N_ROWS}), log)

    served = pd.read_csv(io.StringIO(skcrm("predict", model, log).out), dtype=str)
    assert served["a"].tolist() == served["x"].tolist() == texts[KINDS].tolist()
    result = skcrm("evaluate", model, log, "--greedy", "--json")
    assert "those that the model learned from" in result.err
    assert result.json["unseen"] == result.json["unknown_actions"] == {}
    assert result.json["comparison"]["difference"] == pytest.approx(-MISSES.mean())


def test_many_prices_are_actions_to_a_model_that_knows_them(skcrm, tmp_path):
    model, log = tmp_path / "model", tmp_path / "log.csv"
    prices = np.array([f"{n}.99" for n in range(25)], object)
    save_as_released(model, ["u"] * 100, np.tile(prices, 4), prices)
    pd.DataFrame({"x": "u", "a": prices, "wait": 1, "p": 0.04}).to_csv(log, index=False)
    assert skcrm("evaluate", model, log, "--json").json["unknown_actions"] == {}

    check = ["check", log, "--action", "a", "--loss", "wait", "--propensity", "p"]
    skcrm(*check).assert_refused("name the column in --categorical")
    declared = skcrm(*check, "--categorical", "a", "--json").json
    assert len(declared["check"]["action_counts"]) == 25
