"""Type aliases."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
#: A NumPy array or a SciPy sparse matrix. SciPy ships no types.
Matrix: TypeAlias = Any
Seed: TypeAlias = int | np.random.RandomState | None
