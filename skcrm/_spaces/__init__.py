"""From scores to probabilities, their gradients, modes and samples.

One file holds one action space. A policy knows nothing of losses.
"""

from typing import Any

import numpy as np

from skcrm._base.typing import Array
from skcrm._data import Candidates
from skcrm._spaces.base import ActionSpace
from skcrm._spaces.binary import Binary
from skcrm._spaces.multiclass import Multiclass
from skcrm._spaces.multilabel import Multilabel
from skcrm._spaces.ragged import Ragged

__all__ = ["ActionSpace", "Binary", "Multiclass", "Multilabel", "Ragged", "infer_space"]


def infer_space(X: Any, actions: Array, classes: Array | None = None) -> ActionSpace:
    """Tell the action space from checked input. `classes` defaults to those seen."""
    if isinstance(X, Candidates):
        return Ragged.of(X)
    if actions.ndim == 2:
        return Multilabel(actions.shape[1])
    classes = np.asarray(np.unique(actions)) if classes is None else classes
    return Binary(classes) if len(classes) == 2 else Multiclass(classes)
