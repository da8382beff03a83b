"""Save what else users keep: resumed models, a search, logs, results and VW models.

Run ``python -m tests.saved_models.write_more`` before a release, and never after it.
"""

import json
import shutil
import tempfile
import warnings
from pathlib import Path

import joblib
import numpy as np
from sklearn.model_selection import GridSearchCV

import skcrm
from skcrm._cli import main
from skcrm.evaluation import check_log, compare, estimate_risk
from skcrm.exceptions import OverlapWarning
from tests.cli.test_hashed import write_log
from tests.saved_models.write import (
    HERE,
    PortablePickler,
    as_input,
    make_log,
    predictions,
)

CONTEXTS = [[1.5, -0.5, 0.25], [-1.0, 2.0, 0.5], [-0.75, -1.25, 1.0]]
RESUMED = {
    "POEMClassifier": "multilabel",
    "NormPOEMClassifier": "multiclass",
    "DRPOEMClassifier": "candidates",
}
FORMATS = ["cb", "lists", "cb_adf", "dsjson"]


def fit_models():
    models = {}
    for learner, space in RESUMED.items():
        contexts, _, feedback = make_log(space)
        X, model = as_input(space, contexts), getattr(skcrm, learner)(random_state=0)
        model.fit(X, feedback)
        if hasattr(model, "partial_fit"):
            models[f"resumed-{learner}-{space}"] = model.partial_fit(X, feedback)
    X, _, feedback = make_log("multiclass")
    search = GridSearchCV(
        skcrm.NormPOEMClassifier(random_state=0),
        {"lam": [0.1, 1.0]},
        scoring=skcrm.make_counterfactual_scorer(),
        cv=2,
    )
    models["GridSearchCV-multiclass"] = search.fit(X, feedback)
    return models


def make_objects(policy):
    """Return what is no model, by name."""
    X, _, feedback = make_log("multiclass")
    columns = feedback.actions, feedback.losses, feedback.propensities
    available = np.array([[1, 0, 1], [1, 1, 1], [0, 1, 0]], dtype=bool)
    return {
        "feedback": feedback,
        "weighted": skcrm.Feedback(*columns, row_weight=np.abs(X[:, 0])),
        "labels": make_log("multilabel")[2][:5],
        "log": skcrm.BanditLog(X[:5], *(column[:5] for column in columns)),
        "candidates": skcrm.Candidates(X[:5], [2, 3]),
        "masked": skcrm.Candidates.from_context(X[:3], available=available),
        "scorer": skcrm.make_counterfactual_scorer("ips", M=2.0),
        "estimate": estimate_risk(policy, X, feedback),
        "comparison": compare(policy, X, feedback),
        "report": check_log(X, feedback),
    }


def describe(objects, policy):
    """Return what each object holds or gives, as plain data."""
    X, _, feedback = make_log("multiclass")
    facts = {"scorer": objects["scorer"](policy, X, feedback)}
    for name in ("feedback", "weighted", "labels", "log"):
        rows = getattr(objects[name], "feedback", objects[name])[:5]
        columns = rows.actions, rows.losses, rows.propensities, rows.row_weight
        facts[name] = [np.asarray(column).tolist() for column in columns]
    for name in ("candidates", "masked"):
        rows = objects[name][1:]
        facts[name] = [rows.shape, rows.counts.tolist(), float(rows.features.sum())]
    for name in ("estimate", "comparison", "report"):
        facts[name] = objects[name].to_dict()
    return json.loads(json.dumps(facts))


def learn_and_serve(kind, folder):
    log, model = write_log(folder / "log", kind), folder / "model"
    assert main(["learn", str(log), "-o", str(model), "--n-bits", "6"]) == 0
    return joblib.load(model), serve(model, kind, folder)


def serve(model, kind, folder):
    """Return the lines that ``skcrm predict --sample`` writes for a short log."""
    log, served = write_log(folder / "new", kind, 6), folder / "served.csv"
    draws = ["--sample", "--epsilon", "0.1", "--seed", "0"]
    assert main(["predict", str(model), str(log), "-o", str(served), *draws]) == 0
    return np.loadtxt(served, delimiter=",", skiprows=1).tolist()


def write():
    folder = HERE / f"{skcrm.__version__}-more"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with warnings.catch_warnings(action="ignore", category=OverlapWarning):
        saved = fit_models()
    records = [
        {"name": name, "contexts": CONTEXTS} | predictions(name, model, CONTEXTS)
        for name, model in saved.items()
    ]
    policy = saved["GridSearchCV-multiclass"]
    saved["objects"] = make_objects(policy)
    facts = {"objects": describe(saved["objects"], policy)}
    with tempfile.TemporaryDirectory() as scratch:
        for kind in FORMATS:
            saved[f"learn-{kind}"], facts[kind] = learn_and_serve(kind, Path(scratch))
    for name, value in saved.items():
        with open(folder / f"{name}.pickle", "wb") as file:
            PortablePickler(file).dump(value)
    lines = "".join(json.dumps(record) + "\n" for record in records)
    (folder / "predictions.jsonl").write_text(lines, encoding="utf-8")
    (folder / "facts.json").write_text(json.dumps(facts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    write()
