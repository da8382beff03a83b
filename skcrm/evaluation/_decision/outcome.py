"""Risks in the word and the sign of the user's own outcome."""

import math
from typing import NamedTuple

from skcrm._base.parameters import check_option


class Outcome(NamedTuple):
    """What the losses stand for. If higher is better, they are its negative."""

    name: str = "loss"
    higher_is_better: bool = False

    @classmethod
    def of(cls, name: str | None, higher_is_better: bool) -> "Outcome":
        """Check a user's arguments, and name an outcome that has no name."""
        check_option("higher_is_better", higher_is_better, (False, True))
        default = "reward" if higher_is_better else "loss"
        return cls(default if name is None else str(name), bool(higher_is_better))

    @property
    def label(self) -> str:
        """What an axis or a column of these figures is called."""
        better = "higher" if self.higher_is_better else "lower"
        return f"Mean {self.name} ({better} is better)"

    def interval(
        self, risk: float, lower: float, upper: float
    ) -> tuple[float, float, float]:
        """Turn a risk, or a difference of risks, and its interval into this outcome."""
        if self.higher_is_better:
            return 0.0 - risk, 0.0 - upper, 0.0 - lower
        return risk, lower, upper


def decimals_for(width: float) -> int:
    """Return how many decimals show two digits of an interval's width."""
    if not 0 < width < math.inf:
        return 3
    return min(max(1 - math.floor(math.log10(width)), 0), 12)
