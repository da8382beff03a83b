"""The estimators of risk, each a sum of ratios over the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skcrm._base.parameters import check_number, check_option
from skcrm._base.typing import Array
from skcrm._risks.direct import direct_terms
from skcrm._risks.doubly_robust import doubly_robust_terms
from skcrm._risks.ips import ips_terms
from skcrm._risks.log_smoothing import smoothed_losses
from skcrm._risks.ratio import bessel_factor
from skcrm._risks.ratio_sum import column_moments, ratio_sum_estimate
from skcrm._risks.shrinkage import shrunk_weights
from skcrm._risks.snips import snips_terms
from skcrm._risks.switch import switched_weights
from skcrm.evaluation._blocks import Blocks, Rows
from skcrm.evaluation._summary import Summary

_N_THRESHOLDS = 12


@dataclass(frozen=True)
class Method:
    """An estimator with its settings. `adapt` fills in those that the data decide."""

    name: str
    M: Any = None
    s: Any = None
    eta: Any = None
    #: Taken off the estimate while summing, or the sums of squares would cancel.
    centre: float = 0.0
    #: What log smoothing takes off the losses, to make them at most 0.
    shift: float = 0.0
    n_rows: float = 0.0

    @property
    def needs_model(self) -> bool:
        """Whether the rows must come with modelled losses."""
        return _FORMULAS[self.name].needs_model

    @property
    def error_factor(self) -> float:
        """Bessel's factor for a plain mean; the paper's equation 8 has none."""
        return 1.0 if self.name in ("snips", "sndr") else bessel_factor(self.n_rows)

    @property
    def settings(self) -> dict[str, float]:
        """The threshold in force, by name."""
        given = {"M": self.M, "s": self.s, "eta": self.eta}
        return {k: float(v) for k, v in given.items() if v is not None}

    def strongest_weight(self, largest: float) -> float:
        """Return the weight, up to `largest`, that moves the estimate the most."""
        return min(largest, self.M or np.inf, np.sqrt(self.s or np.inf))

    def columns(self, rows: Rows) -> Array:
        """Return the rows' numerators and denominators, stacked."""
        columns = np.array(_FORMULAS[self.name].terms(self, rows))
        columns[0] -= self.centre * columns[1]
        return columns

    def moments(self, rows: Rows) -> Array:
        """Return the sums that `estimate` needs. Those of blocks add up."""
        return column_moments(self.columns(rows), rows.repeats)

    def estimate(self, moments: Array) -> tuple[float, float]:
        """Return the risk and its standard error."""
        risk, error = ratio_sum_estimate(moments)
        return self.centre + risk, error * self.error_factor

    def bias(self, max_weight: float) -> str | None:
        """Name what biases the estimate, beyond what fades as the log grows."""
        if self.name == "dm":
            return "the loss model's own error"
        if self.eta is not None:
            return f"log smoothing with eta={self.eta:.3g}, which is pessimistic"
        if self.s is not None and self.s < np.inf:
            return f"shrinking the weights with s={self.s:.3g}"
        if self.M is not None and max_weight > self.M:
            verb = "dropping" if self.name == "switch_dr" else "clipping"
            return f"{verb} the weights above M={self.M:.3g}"
        return None

    def adapt(self, blocks: Blocks, summary: Summary) -> "Method":
        """Return this method, made ready for one policy on one log."""
        method = replace(self, centre=summary.mean_loss, n_rows=summary.n_rows)
        if self.name == "log_smoothing":
            method = replace(method, shift=max(summary.max_loss, 0.0))
            return method if self.eta else replace(method, eta=_eta(method, blocks))
        grid = np.geomspace(max(summary.max_weight, 1), 1, _N_THRESHOLDS).tolist()
        if self.name == "switch_dr" and self.M is None:
            return _least_error([replace(method, M=M) for M in grid], blocks)
        if self.name == "shrunk_dr" and self.s is None:
            sizes = [np.inf, *(4.0**k * grid[0] ** 2 for k in (3, 2, 1))]
            sizes += [M**2 for M in grid]
            return _least_error([replace(method, s=s) for s in sizes], blocks)
        return method


def check_method(name: str, M: Any, s: Any, eta: Any, loss_model: Any) -> Method:
    """Return the method, and refuse settings that it would ignore."""
    check_option("method", name, list(_FORMULAS))
    check_number("M", M, 0, brackets="(]", options=[None])
    check_number("s", s, 0, brackets="(]", options=[None])
    check_number("eta", eta, 0, brackets="()", options=[None])
    formula = _FORMULAS[name]
    used = formula.setting, "loss_model" if formula.needs_model else None
    for key, value in {"M": M, "s": s, "eta": eta, "loss_model": loss_model}.items():
        if value is not None and key not in used:
            raise ValueError(
                f"method={name!r} does not use {key}. Leave {key} out, or choose a "
                "method that does."
            )
    return Method(name, M, s, eta)


def _least_error(methods: list[Method], blocks: Blocks) -> Method:
    """Minimise variance plus squared distance from the first, unbiased, method."""
    moments = blocks.reduce(lambda rows: np.array([m.moments(rows) for m in methods]))
    risks, errors = np.transpose([methods[0].estimate(each) for each in moments])
    return methods[np.argmin(errors**2 + (risks - risks[0]) ** 2)]


def _eta(method: Method, blocks: Blocks) -> float:
    """Minimise the slack of Sakhi's 95% bound, ``η·mean((wδ)²)/2 + log(20)/(ηn)``."""

    def sums(rows: Rows) -> Array:
        terms = ips_terms(rows.weights, rows.losses - method.shift, rows.row_weight)
        return column_moments(np.array(terms), rows.repeats)

    moments = blocks.reduce(sums)
    squares = moments[1, 0] / (moments[0, 1] / method.n_rows) ** 2
    # If every term is 0, all values of eta give the same estimate.
    return float(np.sqrt(2 * np.log(20) / squares)) if squares else 1.0


def _clipped(method: Method, rows: Rows) -> Array:
    return rows.weights if method.M is None else np.minimum(rows.weights, method.M)


def _corrected(weights: Array, rows: Rows) -> tuple[Array, Array]:
    return doubly_robust_terms(weights, rows.residuals, rows.expected, rows.row_weight)


def _sndr(method: Method, rows: Rows) -> tuple[Array, ...]:
    correction = snips_terms(_clipped(method, rows), rows.residuals, rows.row_weight)
    return *direct_terms(rows.expected, rows.row_weight), *correction


def _log_smoothing(method: Method, rows: Rows) -> tuple[Array, Array]:
    # Only a pseudo-row can lie above the shift, where the formula is undefined.
    losses = np.minimum(rows.losses - method.shift, 0)
    smoothed = smoothed_losses(rows.weights, losses, method.eta)
    return direct_terms(method.shift + smoothed, rows.row_weight)


@dataclass(frozen=True)
class _Formula:
    terms: Callable[[Method, Rows], tuple[Array, ...]]
    setting: str | None
    needs_model: bool = False


_FORMULAS = {
    "ips": _Formula(
        lambda m, r: ips_terms(_clipped(m, r), r.losses, r.row_weight), "M"
    ),
    "snips": _Formula(
        lambda m, r: snips_terms(_clipped(m, r), r.losses, r.row_weight), "M"
    ),
    "dm": _Formula(lambda m, r: direct_terms(r.expected, r.row_weight), None, True),
    "dr": _Formula(lambda m, r: _corrected(_clipped(m, r), r), "M", True),
    "sndr": _Formula(_sndr, "M", True),
    "switch_dr": _Formula(
        lambda m, r: _corrected(switched_weights(r.weights, m.M), r), "M", True
    ),
    "shrunk_dr": _Formula(
        lambda m, r: _corrected(shrunk_weights(r.weights, m.s), r), "s", True
    ),
    "log_smoothing": _Formula(_log_smoothing, "eta"),
}
