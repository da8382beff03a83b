"""Which columns of a table make up the feedback."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from skcrm._base.wording import argument
from skcrm.io._table.header import matches


class Roles(NamedTuple):
    """The columns of the feedback. Contexts alone have at most a `decision`."""

    actions: Sequence[str] = ()
    #: A column's name, or what is known by design: a number, or a mapping by action.
    propensity: Any = None
    outcome: str = ""
    is_reward: bool = False
    decision: str | None = None

    @classmethod
    def of(
        cls,
        action: Any = None,
        propensity: Any = None,
        loss: Any = None,
        reward: Any = None,
        *,
        decision: Any = None,
    ) -> "Roles":
        """Check the arguments of `read_table`."""
        decision = _as_name(decision)
        if all(name is None for name in (action, propensity, loss, reward)):
            return cls(decision=decision)
        if (loss is None) == (reward is None):
            raise ValueError("Name the outcome with exactly one of loss= and reward=.")
        if propensity is None or not as_names(action):
            raise ValueError(
                "A log needs both action= and propensity=. A uniform logger is never "
                "assumed; if yours was one, pass 1 over the number of actions as the "
                "propensity."
            )
        if not isinstance(propensity, str | Real | Mapping):
            raise ValueError(
                "propensity must be a column's name, a number, or a mapping from "
                f"action to number; got a {type(propensity).__name__}."
            )
        if decision and (len(as_names(action)) > 1 or isinstance(propensity, Mapping)):
            raise ValueError(
                f"With {argument('decision')}, the action is the one 0/1 column that "
                "marks the chosen row, and the propensity is a column or one number."
            )
        outcome = str(reward if loss is None else loss)
        return cls(as_names(action), propensity, outcome, loss is None, decision)

    def settle(self, columns: Sequence[str]) -> "Roles":
        """Take a propensity that is a number for a name, if a column has that name."""
        if isinstance(self.propensity, Real) and matches(str(self.propensity), columns):
            return self._replace(propensity=str(self.propensity))
        return self

    @property
    def numbers(self) -> list[str]:
        """The columns of numbers. The one that best shows the decimal mark is first."""
        names = self.propensity, self.outcome
        return [name for name in names if name and isinstance(name, str)]

    @property
    def names(self) -> list[str]:
        """All the columns."""
        return [*self.numbers, *self.actions, *as_names(self.decision)]


def as_names(names: Any) -> list[str]:
    """Return one name or several as a list."""
    if names is None:
        return []
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    return [str(name) for name in ([names] if is_one else names)]


def _as_name(name: Any) -> str | None:
    return None if name is None else str(name)
