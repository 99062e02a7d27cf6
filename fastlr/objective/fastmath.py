"""`exp` and `log1p` as polynomials. A loop that calls libm's cannot vectorise; with these it can.

Both are accurate to a few units in the last place, on the ranges that the losses need.
"""

import math

import numpy as np

from fastlr.runtime.jit import inline

LEAST_EXPONENT = -460.0  # Its exponential is 1e-200, so that products stay normal numbers.

_LN2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(16))
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(16))


@inline
def _cubic(c: tuple[float, ...], k: int, x: float) -> float:
    return (c[k] + c[k + 1] * x) + (c[k + 2] + c[k + 3] * x) * (x * x)


@inline
def _series(c: tuple[float, ...], x: float) -> float:
    """Sum 16 terms by Estrin's scheme, whose chain of dependent steps is short."""
    parts = _cubic(c, 0, x), _cubic(c, 4, x), _cubic(c, 8, x), _cubic(c, 12, x)
    return _cubic(parts, 0, (x * x) * (x * x))


@inline
def exp_nonpositive(x: float) -> float:
    """Return `exp(x)` for `x <= 0`, or that of the least exponent."""
    x = x if x > LEAST_EXPONENT else LEAST_EXPONENT
    exponent = np.floor(x * (1 / _LN2) + 0.5)
    power_of_two = np.int64((np.int64(np.int32(exponent)) + 1023) << 52).view(np.float64)
    return _series(_EXP_SERIES, x - exponent * _LN2) * power_of_two


@inline
def log1p_unit(x: float) -> float:
    """Return `log(1 + x)` for `0 <= x <= 1`."""
    ratio = x / (2.0 + x)
    return ratio * _series(_ATANH_SERIES, ratio * ratio)
