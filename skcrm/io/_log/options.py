"""How to read a log: the options of `read_log`, and the flags of the commands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from skcrm._base.wording import argument
from skcrm.io._table.roles import Roles

#: The options that name the feedback. A saved model remembers them.
ROLES = ("action", "propensity", "loss", "reward")
FORMATS = ("table", "cb", "cb_adf", "dsjson")
_FOR_HASHED = ("n_bits", "n_actions", "on_error")


@dataclass(frozen=True)
class Options:
    """None means that an option was not given. `read_log` describes them."""

    action: Sequence[str] | None = None
    propensity: Any = None
    loss: str | None = None
    reward: str | None = None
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

    def roles(self) -> Roles:
        """Return the columns of the feedback."""
        return Roles.of(**{role: getattr(self, role) for role in ROLES})

    def refuse_idle(self, source: Any, kind: str) -> None:
        """Refuse an option that would do nothing for this format."""
        for name, value in vars(self).items():
            applies = (name in _FOR_HASHED) != (kind == "table")
            if name == "n_actions":
                applies = kind in ("cb", "vw")
            if value is not None and name != "format" and not applies:
                raise ValueError(
                    f"{argument(name)} does not apply to {source}, whose format is "
                    f"{kind}. Leave it out."
                )
