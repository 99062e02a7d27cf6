"""Steps on the support, which stop where a coefficient reaches zero or a bound."""

import numpy as np

from fastlr.linalg.cg import Operator
from fastlr.objective.penalty import Support
from fastlr.runtime.types import Array

MAX_FIXED = 200  # With more coefficients held at breakpoints, a new factorisation is cheaper.


def first_breakpoint(x: Array, step: Array, support: Support) -> tuple[Array, int]:
    """Go along `step` as far as a breakpoint. Return the point, and which one stopped it, or -1."""
    ends = np.clip(x + step, support.low, support.high)
    blocked = np.flatnonzero(ends != x + step)
    if not len(blocked):
        return ends, -1
    lengths = (ends - x)[blocked] / step[blocked]
    first = int(blocked[lengths.argmin()])
    x = np.clip(x + lengths.min() * step, support.low, support.high)
    x[first] = ends[first]
    return x, first


def minimise_on_support(solve: Operator, x: Array, slopes: Array, support: Support) -> Array:
    """Return the model's minimum, given a way to `solve` with its Hessian.

    A coefficient that reaches a breakpoint is held there by a rank-one change of the inverse.
    """
    goal, corrections = x - solve(slopes), np.empty((MAX_FIXED, len(x)))
    fixed: list[int] = []
    for count in range(MAX_FIXED):
        x, k = first_breakpoint(x, goal - x, support)
        if k < 0:
            break
        response = solve(np.eye(1, len(x), k)[0]) - corrections[:count, k] @ corrections[:count]
        if not response[k] > 0:
            break
        corrections[count] = response / np.sqrt(response[k])
        goal -= (goal[k] - x[k]) / response[k] * response
        fixed.append(k)
        goal[fixed] = x[fixed]
    return x
