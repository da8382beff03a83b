import itertools

import pytest


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a new file, exactly as given."""
    numbers = itertools.count()

    def save(content, name="log"):
        path = tmp_path / f"{next(numbers)}-{name}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
