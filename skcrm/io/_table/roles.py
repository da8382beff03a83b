"""Which columns of a table make up the feedback."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from skcrm._base.parameters import check_option
from skcrm._base.wording import advice, argument
from skcrm.io._table.header import matches


class Roles(NamedTuple):
    """The columns of the feedback. Contexts alone have at most a `decision`."""

    actions: Sequence[str] = ()
    #: A column's name, or what is known by design: a number, or a mapping by action.
    propensity: Any = None
    outcome: str = ""
    is_reward: bool = False
    decision: str | None = None
    position: str | None = None
    #: A column's name, or one number.
    marginal: Any = None
    is_continuous: bool = False

    @classmethod
    def of(
        cls,
        action: Any = None,
        propensity: Any = None,
        loss: Any = None,
        reward: Any = None,
        *,
        decision: Any = None,
        position: Any = None,
        marginal: Any = None,
        continuous: Any = False,
    ) -> "Roles":
        """Check the arguments of `read_table`."""
        check_option("continuous", continuous, (None, False, True))
        if all(
            v is None for v in (action, propensity, loss, reward, position, marginal)
        ):
            return cls(decision=_as_name(decision))
        if (loss is None) == (reward is None):
            raise ValueError("Name the outcome with exactly one of loss= and reward=.")
        roles = cls(
            actions=as_names(action),
            propensity=propensity,
            outcome=str(reward if loss is None else loss),
            is_reward=loss is None,
            decision=_as_name(decision),
            position=_as_name(position),
            marginal=marginal,
            is_continuous=bool(continuous),
        )
        roles._check_propensities()
        roles._check_layout()
        return roles

    def settle(self, columns: Sequence[str]) -> "Roles":
        """Take a propensity that is a number for a name, if a column has that name."""
        if isinstance(self.propensity, Real) and matches(str(self.propensity), columns):
            return self._replace(propensity=str(self.propensity))
        return self

    @property
    def numbers(self) -> list[str]:
        """The columns of numbers. The one that best shows the decimal mark is first."""
        names = [self.propensity, self.marginal, self.outcome, self.position]
        names += self.actions if self.is_continuous else ()
        return [name for name in names if name and isinstance(name, str)]

    @property
    def names(self) -> list[str]:
        """All the columns."""
        labels = () if self.is_continuous else self.actions
        return [*self.numbers, *labels, *as_names(self.decision)]

    def _check_propensities(self) -> None:
        has_chances = self.propensity is not None or self.marginal is not None
        if not (has_chances and (self.actions or self.position)):
            raise ValueError(
                "A log needs both action= and propensity=. A uniform logger is never "
                "assumed; if yours was one, pass 1 over the number of actions as the "
                "propensity."
            )
        for name in "propensity", "marginal":
            value = getattr(self, name)
            is_by_action = isinstance(value, Mapping) and name == "propensity"
            if not (is_by_action or isinstance(value, str | Real | None)):
                raise ValueError(
                    f"{name} must be a column's name or a number; got a "
                    f"{type(value).__name__}. Add values per row as a column."
                )

    def _check_layout(self) -> None:
        action, decision, position, marginal = map(
            argument, ("action", "decision", "position", "marginal")
        )
        continuous = advice(python="continuous=True", command="--continuous")
        if self.position and (self.actions or not self.decision):
            raise ValueError(
                f"{position} reads slates from a long table. It needs {decision}, and "
                f"takes the place of {action}."
            )
        if self.marginal is not None and not self.position:
            raise ValueError(
                f"{marginal} is for slates. Name their slots with {position}."
            )
        if self.is_continuous and self.decision:
            raise ValueError(
                f"{continuous} is for a table with one row per decision. Leave out it "
                f"or {decision}."
            )
        is_listed = len(self.actions) > 1 or isinstance(self.propensity, Mapping)
        if is_listed and (self.decision or self.is_continuous):
            raise ValueError(
                f"With {decision if self.decision else continuous}, the action is one "
                "column, and the propensity is a column or one number."
            )


def as_names(names: Any) -> list[str]:
    """Return one name or several as a list."""
    if names is None:
        return []
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    return [str(name) for name in ([names] if is_one else names)]


def _as_name(name: Any) -> str | None:
    return None if name is None else str(name)
