"""The types of the annotations, and the limits of float64."""

from typing import Any, TypeAliasType, get_args

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

EPSILON = float(np.finfo(np.float64).eps)
TINY = 1e-300  # This stands in for zero under a division or a logarithm.


def members(alias: Any) -> tuple[Any, ...]:
    """Return the values of a named `Literal`, or the classes of a named union."""
    if not isinstance(alias, TypeAliasType):
        return (alias,)
    return tuple(member for part in get_args(alias.__value__) for member in members(part))
