"""Steps on the support, which stop where a coefficient reaches zero or a bound."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastlr.linalg.cg import Operator
from fastlr.linalg.low_rank import Blocks
from fastlr.objective.penalty import Penalty, Support
from fastlr.runtime.types import Array

MAX_FIXED = 200  # With more coefficients held at breakpoints, a new factorisation is cheaper.
SLIGHT = 0.02  # A loss of this share of a step's gain is not worth a search.
MAX_SECANTS, FIRST_CUT = 12, 1e-3


class Crossings(NamedTuple):
    """Past each of these `lengths` of a step, the model has so much more curvature along it."""

    lengths: Array = np.zeros(0)
    curvatures: Array = np.zeros(0)


class Face:
    """Brings a step from x back onto the support's side of each breakpoint.

    Clipping would wreck a step that trades one column for another that is nearly parallel. So steps
    are projected in a `metric` that knows such columns, which is only built if it is needed.
    """

    def __init__(
        self, x: Array, support: Support, diagonal: Array, metric: Callable[[], Blocks]
    ) -> None:
        self._x, self._diagonal, self._build_metric = x, diagonal, metric
        self._bounds = Penalty(np.zeros(len(x)), np.zeros(len(x)), support.low, support.high)

    def loses(self, step: Array, limit: float) -> bool:
        """Whether the projection would move the step's end by more than this squared length."""
        if not self._clipping_loses(step, limit):
            return False
        overshoot = self._x + step - self._project(step)
        return bool(overshoot @ self._metric.times(overshoot) > limit)

    def search(self, step: Array, gain: float, hidden: Crossings) -> Array:
        """Return the best point along the projection of a Newton `step`, as the metric judges it.

        It lies just past some breakpoints. To stop at the first would jam on tiny coefficients.
        """
        if not (len(hidden.lengths) or self._clipping_loses(step, SLIGHT * gain)):
            return self._clip(step)
        pull = self._metric.times(step)
        length, longer, last_slope = 1.0, 1.0, math.inf
        # The slope along the path is convex, so secants come down to its root from beyond.
        for _ in range(MAX_SECANTS):
            target = self._project(length * step)
            slope = 2 * gain * (length - 1) + float(pull @ (self._x + length * step - target))
            slope += float(hidden.curvatures @ np.maximum(length - hidden.lengths, 0))
            if not SLIGHT * gain < slope < last_slope:
                break
            cut = max(slope * (longer - length) / (last_slope - slope), FIRST_CUT * (length == 1))
            length, longer, last_slope = max(length - cut, length / 8), length, slope
        return target

    @cached_property
    def _metric(self) -> Blocks:
        return self._build_metric()

    def _project(self, step: Array) -> Array:
        return self._metric.proximal(self._bounds, self._x + step, self._bounds.l1)

    def _clip(self, step: Array) -> Array:
        return np.clip(self._x + step, self._bounds.lower, self._bounds.upper)

    def _clipping_loses(self, step: Array, limit: float) -> bool:
        return bool(self._diagonal @ np.square(self._x + step - self._clip(step)) > limit)


def lengths_to_breakpoints(x: Array, step: Array, support: Support) -> tuple[Array, Array]:
    """Return the coordinates that would pass a breakpoint, and the share of the step to each."""
    ends = np.clip(x + step, support.low, support.high)
    blocked = np.flatnonzero(ends != x + step)
    return blocked, (ends - x)[blocked] / step[blocked]


def first_breakpoint(x: Array, step: Array, support: Support) -> tuple[Array, int]:
    """Go along `step` as far as a breakpoint. Return the point, and which one stopped it, or -1."""
    blocked, lengths = lengths_to_breakpoints(x, step, support)
    if not len(blocked):
        return x + step, -1
    first = int(blocked[lengths.argmin()])
    x = np.clip(x + lengths.min() * step, support.low, support.high)
    x[first] = (support.high if step[first] > 0 else support.low)[first]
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
