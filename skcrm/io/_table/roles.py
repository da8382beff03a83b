"""Which columns of a table make up the feedback."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class Roles(NamedTuple):
    """The columns that make up the feedback; none when there are only contexts."""

    actions: Sequence[str] = ()
    propensity: str = ""
    outcome: str = ""
    is_reward: bool = False

    @classmethod
    def of(cls, action: Any, propensity: Any, loss: Any, reward: Any) -> "Roles":
        """Check the arguments of `read_table`."""
        if all(name is None for name in (action, propensity, loss, reward)):
            return cls()
        if (loss is None) == (reward is None):
            raise ValueError("Name the outcome with exactly one of loss= and reward=.")
        if propensity is None or not as_names(action):
            raise ValueError(
                "A log needs both action= and propensity=. A uniform logger is never "
                "assumed; if yours was one, add a column of 1 over the number of "
                "actions."
            )
        outcome = str(reward if loss is None else loss)
        return cls(as_names(action), str(propensity), outcome, loss is None)

    @property
    def names(self) -> list[str]:
        """All the columns, with the one that best shows the decimal mark first."""
        return [self.propensity, self.outcome, *self.actions] if self.actions else []


def as_names(names: Any) -> list[str]:
    """Return one name or several as a list."""
    if names is None:
        return []
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    return [str(name) for name in ([names] if is_one else names)]
