import re
import runpy
from pathlib import Path

from tests.shared_data import DATA, needs_data

EXAMPLE = Path(__file__).parents[2] / "doc" / "examples" / "open_bandit.py"


@needs_data
def test_the_estimate_covers_the_samplers_own_click_rate(capsys):
    runpy.run_path(str(EXAMPLE))["main"](DATA / "open_bandit")
    printed = capsys.readouterr().out
    lower, upper = re.search(r"snips from.*\[(.*)%, (.*)%\]", printed).groups()
    assert float(lower) < 0.69 < float(upper)
    assert "Verdict: inconclusive" in printed


@needs_data
def test_the_items_are_joined_to_every_impression(capsys):
    runpy.run_path(str(EXAMPLE.with_stem("open_bandit_items")))["main"](
        DATA / "open_bandit"
    )
    printed = capsys.readouterr().out
    assert "10000 rows, 340000 candidates" in printed
    assert "Verdict: inconclusive" in printed
