"""Public data sets that tests and benchmarks use but the repository does not hold."""

import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("SKCRM_DATA", Path(__file__).parents[2] / "shared" / "data"))

needs_data = pytest.mark.skipif(
    not DATA.is_dir(), reason="the public data sets are absent; set SKCRM_DATA"
)
