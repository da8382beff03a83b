"""Writing files so that a reader never sees half of one."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block ends without error."""
    target = Path(path)
    # The name's ending is kept, because writers choose their format by it.
    scratch = target.with_name(f".{uuid.uuid4().hex[:8]}-{target.name}")
    try:
        yield scratch
        scratch.replace(target)
    except OSError as error:
        # A full disk names no file, and the scratch name would mean nothing.
        if error.errno and error.filename in (None, scratch, str(scratch)):
            raise OSError(error.errno, error.strerror, str(target)) from error
        raise
    finally:
        scratch.unlink(missing_ok=True)
