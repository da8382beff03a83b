"""Penalties on ``weights = coef[:-1]``, one a file. Intercepts are never penalised.

Each is measured in `units`, a column that holds one size for each feature.
"""

from typing import Any, Protocol

from skcrm._base.typing import Array


class Penalty(Protocol):
    """What the solvers need of a penalty."""

    alpha: Any

    @property
    def curvature(self) -> Array | float:
        """The largest second derivative of the smooth part, in `units`."""

    @property
    def kinks(self) -> Array | None:
        """The factor of each ``|weight|``, if the penalty has such a part."""

    def smooth(self, weights: Array) -> tuple[float, Array | float]:
        """Return the value and the gradient of the smooth part."""

    def majorised(self, weights: Array) -> Any:
        """Return an upper bound that touches at `weights` and has `shrink`.

        ``shrink(weights, rates, n_steps, features)`` takes `n_steps` proximal steps of
        size `rates` at once, on the weights of the given features.
        """
