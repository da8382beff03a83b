"""Running an estimator's independent fits, as its `n_jobs` and `verbose` ask."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sklearn.utils.parallel import Parallel, delayed

from skcrm._base.parameters import check_number
from skcrm._base.progress import progress


@dataclass(frozen=True)
class Jobs:
    """The checked settings."""

    n_jobs: int | None
    verbose: int

    def __post_init__(self) -> None:
        check_number("verbose", self.verbose, 0, integer=True, options=[True, False])
        check_number("n_jobs", self.n_jobs, integer=True, options=[None])

    def map(
        self, function: Callable[[Any], Any], items: Sequence[Any], description: str
    ) -> list[Any]:
        """Return ``function(item)`` for each item, on threads by default."""
        parallel = Parallel(self.n_jobs, prefer="threads", return_as="generator")
        results = parallel(delayed(function)(item) for item in items)
        show = bool(self.verbose and items)
        return list(
            progress(results, total=len(items), description=description, show=show)
        )
