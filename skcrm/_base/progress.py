"""Progress on standard error."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def progress(
    items: Iterable[T], *, total: int, description: str, show: bool = True
) -> Iterator[T]:
    """Yield `items` under a tqdm bar if tqdm is installed, else with plain lines."""
    if not show:
        yield from items
        return
    try:
        from tqdm.auto import tqdm
    except ImportError:
        for done, item in enumerate(items, start=1):
            print(f"{description}: {done}/{total}", file=sys.stderr, flush=True)
            yield item
    else:
        yield from tqdm(items, total=total, desc=description, file=sys.stderr)
