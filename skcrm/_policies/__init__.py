"""From scores to probabilities, their gradients, modes and samples.

One file holds one action space. A policy knows nothing of losses.
"""

from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._logs import Candidates
from skcrm._policies.binary import Binary
from skcrm._policies.multiclass import Multiclass
from skcrm._policies.multilabel import Multilabel
from skcrm._policies.ragged import Ragged
from skcrm._policies.space import ActionSpace

__all__ = ["ActionSpace", "Binary", "Multiclass", "Multilabel", "Ragged", "infer_space"]


def infer_space(X: Any, actions: Array, classes: Array | None = None) -> ActionSpace:
    """Tell the action space from checked input. `classes` defaults to those seen."""
    if isinstance(X, Candidates):
        return Ragged.of(X)
    if actions.ndim == 2:
        return Multilabel(actions.shape[1])
    classes = np.asarray(np.unique(actions)) if classes is None else classes
    return Binary(classes) if len(classes) == 2 else Multiclass(classes)
