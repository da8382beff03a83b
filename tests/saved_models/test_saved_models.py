"""Models that any release saved still load, and predict as they did."""

import io
import json
import pickle

import pytest
import sklearn
from numpy.testing import assert_allclose

import skcrm
from tests.saved_models.write import HERE, fit_models, make_log, predictions
from tests.test_public_api import public_objects

# The loggers and pipelines hold scikit-learn's own estimators.
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)

SAVED = [
    pytest.param(path.parent, record, id=f"{path.parent.name}-{record['name']}")
    for path in sorted(HERE.glob("*/predictions.jsonl"))
    for record in map(json.loads, path.read_text(encoding="utf-8").splitlines())
]


class PublicUnpickler(pickle.Unpickler):
    """Fails on a name of skcrm that is not public."""

    def find_class(self, module, name):
        if module.partition(".")[0] == "skcrm":
            assert f"{module}.{name.partition('.')[0]}" in public_objects()
        return super().find_class(module, name)


def load(data):
    return PublicUnpickler(io.BytesIO(data)).load()


@pytest.mark.parametrize(("folder", "record"), SAVED)
def test_saved_model_predicts_as_it_did(folder, record):
    release = sklearn.__version__.split(".")[:2]
    if record.get("sklearn", sklearn.__version__).split(".")[:2] != release:
        pytest.skip("scikit-learn opens its trees only in the version that saved them")
    model = load((folder / f"{record['name']}.pickle").read_bytes())
    now = predictions(record["name"], model, record["contexts"])
    assert now["predict"] == record["predict"]
    assert_allclose(now["predict_proba"], record["predict_proba"], rtol=1e-9)
    # An argument that was added since needs a default for older pickles.
    assert model.get_params(deep=False)


@pytest.mark.parametrize("path", sorted(HERE.glob("*/partial_fit-multiclass.pickle")))
def test_saved_stream_goes_on_learning(path):
    model, (X, best, feedback) = load(path.read_bytes()), make_log("multiclass")
    before = skcrm.action_probability(model, X, best).mean()
    model.partial_fit(X, feedback)
    assert skcrm.action_probability(model, X, best).mean() > before


def test_new_pickles_name_only_public_paths_and_each_kind_has_a_fixture():
    for name, model in fit_models().items():
        load(pickle.dumps(model))
        assert any(HERE.glob(f"*/{name}.pickle"))


def test_logs_and_scorers_name_only_public_paths():
    X, best, feedback = make_log("multiclass")
    log = skcrm.BanditLogger(random_state=0).fit_transform(X, best)
    candidates = skcrm.Candidates(X, [len(X)])
    load(pickle.dumps([feedback, log, candidates, skcrm.make_counterfactual_scorer()]))
