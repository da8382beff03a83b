"""How to read a log: the options of `read_log`, and the flags of the commands."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from skcrm._base.wording import argument
from skcrm.io._table.roles import Roles

#: The options that name the feedback. A saved model remembers them.
ROLES = (
    "action",
    "propensity",
    "loss",
    "reward",
    "decision",
    "position",
    "marginal",
    "continuous",
)
FORMATS = ("table", "cb", "cb_adf", "dsjson")
#: What `predict` calls its probabilities, if the model's log had no such columns.
PROPENSITY_COLUMN = "propensity"
_FOR_FEATURES = ("features", "exclude", "categorical", "format", "n_bits", "n_actions")
MARGINAL_COLUMN = "marginal"
_FOR_HASHED = ("n_bits", "n_actions", "on_error")


@dataclass(frozen=True)
class Options:
    """None means that an option was not given. `read_log` describes them."""

    action: Sequence[str] | None = None
    propensity: Any = None
    loss: str | None = None
    reward: str | None = None
    decision: str | None = None
    position: str | None = None
    marginal: Any = None
    continuous: bool | None = None
    features: Sequence[str] | None = None
    exclude: Sequence[str] | None = None
    categorical: Sequence[str] | None = None
    time: str | None = None
    group: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    format: str | None = None
    n_bits: int | None = None
    n_actions: int | None = None
    on_error: str | None = None

    @property
    def is_designed(self) -> bool:
        """Whether the propensities are given as numbers, and not as a column."""
        return not isinstance(self.propensity, str | None)

    @property
    def has_named_actions(self) -> bool:
        """Whether one column names each row's action, out of a fixed set."""
        return len(self.action or ()) == 1 and not (self.decision or self.continuous)

    def roles(self) -> Roles:
        """Return the columns of the feedback."""
        return Roles.of(**{role: getattr(self, role) for role in ROLES})

    def refuse_settled(self, recipe: dict[str, Any]) -> None:
        """Refuse an option that a saved model has settled."""
        kinds = ("decision", "position", "continuous")
        for name in (*_FOR_FEATURES, *(kind for kind in kinds if not recipe.get(kind))):
            if getattr(self, name) is not None:
                raise ValueError(
                    f"The model's own log settles {argument(name)}. Leave it out."
                )

    def refuse_idle(self, source: Any, kind: str) -> None:
        """Refuse an option that would do nothing for this format."""
        for name, value in vars(self).items():
            applies = (name in _FOR_HASHED) != (kind == "table")
            if name == "n_actions":
                applies = kind in ("cb", "vw")
            if value is not None and name != "format" and not applies:
                raise ValueError(
                    f"{argument(name)} does not apply to {name_files(source)}, whose "
                    f"format is {kind}. Leave it out."
                )


def name_files(source: Any) -> str:
    """Name a log for a message."""
    if hasattr(source, "columns"):
        return "the data frame"
    return (
        ", ".join(map(str, source)) if isinstance(source, list | tuple) else str(source)
    )


def parse_design(text: Any) -> float | dict[str, float] | None:
    """Return what ``1/3`` or ``mail=0.25,sms=75%`` stands for, or else None."""
    if not isinstance(text, str):
        return None
    try:
        if "=" not in text:
            return _number(text.replace(",", "."))
        pairs = (part.rsplit("=", 1) for part in text.split(","))
        return {action.strip(): _number(chance) for action, chance in pairs}
    except (ValueError, ArithmeticError):
        return None


def _number(text: str) -> float:
    if text.endswith("%"):
        return float(text[:-1]) / 100
    return float(Fraction(text) if "/" in text else text)
