"""The array type of the annotations, and the limits of float64."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

EPSILON = float(np.finfo(np.float64).eps)
TINY = 1e-300  # This stands in for zero under a division or a logarithm.
