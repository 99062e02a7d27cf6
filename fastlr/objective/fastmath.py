"""`exp` and `log` as polynomials. A loop that calls libm's cannot vectorise; with these it can.

All are accurate to a few units in the last place, on the ranges that the losses need.
"""

import math

import numpy as np

from fastlr.runtime.jit import inline

LEAST_EXPONENT = -460.0  # Its exponential is 1e-200, so that products stay normal numbers.
GREATEST_EXPONENT = 300.0  # Its exponential is 2e130, whose square is still finite.

_LN2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(16))
_REMAINDER_SERIES = tuple(1 / math.factorial(k + 2) for k in range(16))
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
    return _exp(x if x > LEAST_EXPONENT else LEAST_EXPONENT)


@inline
def exp_clamped(x: float) -> float:
    """Return `exp(x)`, with x held between the least and the greatest exponent."""
    x = x if x < GREATEST_EXPONENT else GREATEST_EXPONENT
    return _exp(x if x > LEAST_EXPONENT else LEAST_EXPONENT)


@inline
def exp_remainder(x: float) -> float:
    """Return `exp(x) - 1 - x` for `|x| <= 0.5`."""
    return x * x * _series(_REMAINDER_SERIES, x)


@inline
def _exp(x: float) -> float:
    exponent = np.floor(x * (1 / _LN2) + 0.5)
    power_of_two = np.int64((np.int64(np.int32(exponent)) + 1023) << 52).view(np.float64)
    return _series(_EXP_SERIES, x - exponent * _LN2) * power_of_two


@inline
def log1p_unit(x: float) -> float:
    """Return `log(1 + x)` for `0 <= x <= 1`."""
    ratio = x / (2.0 + x)
    return ratio * _series(_ATANH_SERIES, ratio * ratio)


@inline
def log_positive(x: float) -> float:
    """Return `log(x)`. For zero it is about -709, that of the least normal number."""
    bits = np.float64(x).view(np.int64)
    exponent = np.int32((bits >> 52) & 2047) - 1023
    mantissa = np.int64(bits & (2**52 - 1) | 1023 << 52).view(np.float64)
    return np.int32(exponent) * _LN2 + log1p_unit(mantissa - 1.0)
