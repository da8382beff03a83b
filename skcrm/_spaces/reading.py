"""How the rows of a log are made to speak of a policy."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from skcrm._base.typing import Array
from skcrm._spaces.distribution import Distribution


class Caveat(NamedTuple):
    """What a result must say about the way in which its rows were weighed."""

    note: str
    #: Whether the interval is that of another quantity than the policy's own risk.
    ignores_bias: bool = False
    #: Widths that the bias grows with. A result shows them among its settings, and a
    #: verdict has to hold at half of them too.
    settings: Mapping[str, float] = {}
    #: Whether the rows' losses may rightly lie outside the range of the logged ones.
    rescales_losses: bool = False


class Weighed(NamedTuple):
    """Each row's importance weight and loss and, with a loss model, its parts."""

    weights: Array
    losses: Array
    expected: Array | None
    residuals: Array | None
    caveat: Caveat | None = None
    #: The policy's chance of an action that the logger never takes.
    unseen: Array | None = None


class Reading:
    """Plain importance weights, which assume nothing.

    A kind of action that needs an assumption or a kernel gives a subclass from its
    space's `reading`. That is settled once for the whole log, and applied by blocks.
    """

    def self_normalised(self, repeats: Array | None) -> "Reading":
        """Return a block's reading for a risk that divides by the total weight."""
        return self

    def weigh(
        self,
        policy: Distribution,
        feedback: Any,
        modelled: Any = None,
        logger: Distribution | None = None,
    ) -> Weighed:
        """Weigh a block's rows. `logger` is the user's `logger=` on the same rows."""
        weights, losses, residuals = policy.weigh(feedback, modelled)
        expected = None if modelled is None else policy.expect(modelled)
        return Weighed(weights, losses, expected, residuals)
