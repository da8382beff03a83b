"""From weights and losses to an estimate, its standard error and their gradient.

A risk knows nothing of features. Training, selection and evaluation share these.
"""

from typing import Any

from skcrm._base.parameters import check_number, check_option
from skcrm._risks.base import Risk
from skcrm._risks.direct import Direct
from skcrm._risks.doubly_robust import DoublyRobust, SelfNormalisedDoublyRobust
from skcrm._risks.ips import IPS
from skcrm._risks.log_smoothing import LogSmoothing
from skcrm._risks.shrinkage import ShrunkDoublyRobust
from skcrm._risks.snips import SNIPS
from skcrm._risks.switch import SwitchDoublyRobust

#: Each is a `method` of `estimate_risk`, `compare` and the scorer, under its name.
RISKS: list[type[Risk]] = [
    IPS,
    SNIPS,
    Direct,
    DoublyRobust,
    SelfNormalisedDoublyRobust,
    SwitchDoublyRobust,
    ShrunkDoublyRobust,
    LogSmoothing,
]


def make_risk(method: str, M: Any, s: Any, eta: Any, loss_model: Any) -> Risk:
    """Return the risk of this name, and refuse settings that it would ignore."""
    risks = {risk.name: risk for risk in RISKS}
    check_option("method", method, list(risks))
    check_number("M", M, 0, brackets="(]", options=[None])
    check_number("s", s, 0, brackets="(]", options=[None])
    check_number("eta", eta, 0, brackets="()", options=[None])
    risk, settings = risks[method], {"M": M, "s": s, "eta": eta}
    used = risk.setting, "loss_model" if risk.needs_model else None
    for key, value in (settings | {"loss_model": loss_model}).items():
        if value is not None and key not in used:
            raise ValueError(
                f"method={method!r} does not use {key}. Leave {key} out, or choose a "
                "method that does."
            )
    return risk(settings.get(risk.setting or ""))
