import io
import sqlite3
from contextlib import closing
from html.parser import HTMLParser

import joblib
import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.shared_data import DATA, needs_data

ROLES = ["--action", "sent", "--reward", "sale", "--propensity", "1/2"]
TOWN = "<i>Oslo</i> $5 $"


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Mail sells in one town, and annoys in the other."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("log") / "log.csv"
    table = pd.DataFrame({"town": rng.choice([TOWN, "Rome"], 1600)})
    table["wave"], table["sent"] = rng.integers(2, size=(2, 1600))
    is_right = (table["town"] == TOWN) == table["sent"]
    table["sale"] = rng.binomial(1, np.where(is_right, 0.7, 0.1))
    table.to_csv(path, index=False)
    return path


def read_page(path):
    tags, headings = [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)

        def handle_data(self, data):
            headings.extend([data] * (tags[-1:] == ["h2"] and bool(data.strip())))

    Reader().feed(path.read_text(encoding="utf-8"))
    return tags, headings


def test_a_tree_with_segments(skcrm, log, tmp_path):
    model, page = tmp_path / "model", tmp_path / "page.html"
    flags = "--learner", "tree", "--exclude", "wave", "--by", "wave", "--report", page
    printed = skcrm("learn", log, *ROLES, "-o", model, *flags).out
    assert "personalising pays" in " ".join(printed.split())
    assert "town is" in printed and "By wave" in printed
    assert "-0." not in printed and "risk" not in printed.lower()
    tags, headings = read_page(page)
    assert "i" not in tags
    assert headings == [
        "Who gets what",
        "Against single actions",
        "The rule",
        "By segment",
        "Diagnostics",
    ]

    found = skcrm("evaluate", model, log, "--by", "town", "--json").json
    assert found["comparison"]["policy"]["risk"] == approx(-0.7, abs=0.05)
    assert set(found["report"]["segments"]) == {TOWN, "Rome"}
    with closing(sqlite3.connect(":memory:")) as database:
        (table := pd.read_csv(log)).to_sql("t", database)
        served = database.execute(f"SELECT {found['rule']['sql']} FROM t").fetchall()
    assert np.ravel(served).tolist() == (table["town"] == TOWN).tolist()


def test_a_budget(skcrm, log, tmp_path):
    model, page = tmp_path / "model", tmp_path / "page.html"
    flags = "--learner", "tree", "--cost", "1=2", "--budget", "0.5", "--report", page
    found = skcrm("learn", log, *ROLES, "-o", model, *flags, "--json").json
    assert found["budget"]["spending"] == approx(0.5, rel=0.15)
    assert found["budget"]["logger_spending"] == approx(1, rel=0.15)
    assert found["budget"]["versus_random"]["verdict"] == "better"
    assert any("at random" in action for _, action, _ in found["rule"]["rows"])
    assert "The budget" in read_page(page)[1]
    assert joblib.load(model)["policy"].costs == {1: 2}
    served = pd.read_csv(io.StringIO(skcrm("predict", model, log).out))
    assert served["propensity"][served["sent"] == 1].mean() == approx(0.5, abs=0.1)
    assert "on a budget of 0.5" in " ".join(skcrm("evaluate", model, log).out.split())


def test_a_budget_of_nothing(skcrm, log, tmp_path):
    model, page = tmp_path / "model", tmp_path / "page.html"
    flags = "--learner", "tree", "--cost", "1=2", "--budget", "0", "--report", page
    found = skcrm("learn", log, *ROLES, "-o", model, *flags, "--json").json
    assert (found["budget"]["spending"], found["budget"]["price"]) == (0, None)
    assert "cheapest action only" in " ".join(skcrm("evaluate", model, log).out.split())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--budget", "1"], "--budget needs --cost"),
        (["--cost", "mail"], "expected ACTION=NUMBER"),
        (["--cost", "mail=1"], "not among the logged actions [0, 1]"),
        (["--cost", "1=1", "--cost", "1=2"], "twice"),
        (["--cost", "0=1", "1=2", "--budget", "0.5"], "below the cheapest"),
        (["--cost", "1=1", "--learner", "linear"], "choose stacked or tree"),
        (["--by", "city"], "city"),
    ],
)
def test_refusals(skcrm, log, tmp_path, flags, message):
    result = skcrm("learn", log, *ROLES, "-o", tmp_path / "model", *flags)
    assert result.status == 2
    assert message in result.err


@needs_data
def test_on_hillstrom_one_mail_for_all_is_not_beaten(skcrm, tmp_path):
    roles = "--action", "treatment", "--reward", "visit", "--propensity", "1/3"
    flags = "--exclude", "conversion", "spend", "--learner", "tree", "--holdout", "0.75"
    path = DATA / "hillstrom" / "hillstrom.csv.gz"
    printed = skcrm("learn", path, *roles, *flags, "-o", tmp_path / "model").out
    assert "The policy beats the logger: mean visit is 0.1" in printed
    assert "giving Mens E-Mail to everyone" in " ".join(printed.split())
    assert "not shown to beat" in " ".join(printed.split())
