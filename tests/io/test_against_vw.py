"""Vowpal Wabbit's own parser is the second opinion on its own test files."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skcrm.io import SkippedRowsWarning, read_dsjson, read_vw
from tests.shared_data import DATA, needs_data

vw = pytest.importorskip("vowpalwabbit")
pytestmark = needs_data

LINES = ["cb_multi_cost.dat", "rcv1_raw_cb_small.vw"]
BLOCKS = [
    "cb_adf_sm.data",
    "cb_features_w_zero_vals.dat",
    "cb_load.dat",
    "cb_test.ldf",
    "cb_test_medium.ldf",
    "cb_test_nonewline.ldf",
    "cb_test_with_empty_shared_feature.ldf",
]
JSON = ["cb_features_w_zero_vals.dsjson", "dsjson_cb.json"]


def parse_with_vw(name):
    """Return each logged row's action, cost, probability and number of actions."""
    flags = "--cb 4" if name in LINES else "--cb_adf" + " --dsjson" * (name in JSON)
    workspace = vw.Workspace(f"{flags} --quiet --chain_hash")
    text = (DATA / "vw" / name).read_text()
    rows = []
    for record in filter(str.strip, text.split("\n\n" if name in BLOCKS else "\n")):
        parsed = workspace.parse(record)
        examples = [parsed] if name in LINES else parsed
        costs = [e.get_label(vw.LabelType.CONTEXTUAL_BANDIT).costs for e in examples]
        # VW marks the shared line with a probability of -1.
        offers = [c for c in costs if not (c and c[0].probability == -1)]
        rows += [
            (c.action if name in LINES else i, c.cost, c.probability, len(offers))
            for i, entries in enumerate(offers)
            for c in entries
            if c.probability > 0
        ]
        workspace.finish_example(parsed)
    workspace.finish()
    return np.array(rows)


@pytest.mark.parametrize("name", LINES + BLOCKS + JSON)
def test_labels_agree_with_vw(name):
    with warnings.catch_warnings(action="ignore", category=SkippedRowsWarning):
        X, feedback = (read_dsjson if name in JSON else read_vw)(DATA / "vw" / name)
    counts = np.ones(len(feedback)) if name in LINES else X.counts
    ours = [feedback.actions, feedback.losses, feedback.propensities, counts]
    assert_allclose(np.column_stack(ours), parse_with_vw(name), rtol=1e-6)


def test_no_file_is_left_out():
    others = {path.name for path in (DATA / "vw").iterdir()} - {*LINES, *BLOCKS, *JSON}
    assert others == {"LICENSE", "cb_compat_test.dat"}
    X, _ = read_vw(DATA / "vw" / "cb_compat_test.dat", feedback=False)
    assert X.sum(axis=1).tolist() == [2, 2, 2, 2]
