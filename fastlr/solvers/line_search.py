"""Step lengths. A trial costs O(rows + columns), so the search can afford to be nearly exact."""

import numpy as np

from fastlr.objective.point import Line, Point
from fastlr.runtime.types import EPSILON, TINY

SUFFICIENT_DECREASE = 0.1  # Armijo's condition, as a share of the model's decrease.
CURVATURE_CONDITION = 0.1  # Wolfe's: the share of the first slope that may be left.
SAFE_CHANGE = 20.0  # After a step that was far too long, try one that changes scores by this much.
# A step is lengthened, up to the longest, if it gains this many times what the model foresaw.
SURPLUS, NONSMOOTH_SURPLUS, LONGEST = 1.1, 1.2, 3.0
MAX_TRIALS, NARROWEST_BRACKET = 60, 1e-3
_TRIAL = "value", "along_line", "loss_gradient"  # A cluster sends these of a trial in one round.


def newton_length(line: Line, decrease: float) -> tuple[float, Point]:
    """Take the whole step, unless it gains much less or more than the model's `decrease`."""
    origin = line.origin
    # The step is nearly always taken, so a cluster sends the next gradient along with the value.
    point = line.at(1.0).evaluate("value", "loss_gradient")
    noise = 64 * EPSILON * origin.value + origin.problem.rounding
    gain = origin.value - point.value
    if not gain >= SUFFICIENT_DECREASE * decrease - noise:
        return _search(line, 1.0, point, longest=1.0)
    # Far from the optimum the logistic loss flattens out, and Newton's steps fall short.
    # Going further spoils the zeros of an L1 step, so there it takes a larger surplus.
    if gain > (SURPLUS if origin.problem.smooth else NONSMOOTH_SURPLUS) * decrease + noise:
        longest = LONGEST
        if origin.problem.bounded:
            longest = min(origin.problem.penalty.max_step(origin.table, line.direction), LONGEST)
        return _search(line, 1.0, point, longest) if longest > 1 else (1.0, point)
    return 1.0, point


def best_length(line: Line) -> tuple[float, Point]:
    """Minimise along a direction of any scale."""
    slope, curvature = line.first_derivatives
    if not slope < 0 < curvature:
        return 0.0, line.origin
    length = -slope / curvature
    point = line.at(length).evaluate(*_TRIAL)
    if point.problem.loss.constant_hessian and point.value < line.origin.value:
        return length, point
    return _search(line, length, point, np.inf)


def _search(line: Line, length: float, point: Point, longest: float) -> tuple[float, Point]:
    """Newton's method on the length, inside a bracket. The length is zero if nothing is gained."""
    origin = line.origin
    first_slope = line.first_derivatives[0]
    best, low, high = origin, 0.0, np.inf
    last_move = np.inf
    for _ in range(MAX_TRIALS):
        slope, curvature = line.derivatives(point.evaluate(*_TRIAL))
        lower = point.value < origin.value * (1 + 4 * EPSILON)
        is_flat = abs(slope) <= -CURVATURE_CONDITION * first_slope
        if lower and (is_flat or (slope < 0 and length == longest)):
            return length, point
        if lower and slope < 0:
            best, low = point, length
        else:
            high = length
        if high - low <= NARROWEST_BRACKET * low or not first_slope < 0:
            break
        move = -slope / max(curvature, TINY)
        if not low < length + move < high or abs(move) > last_move / 2:
            move = _split(line, low, high) - length
        length, last_move = min(length + move, longest), abs(move)
        point = line.at(length)
    return low, best


def _split(line: Line, low: float, high: float) -> float:
    """Halve a bracket, on a logarithmic scale since its ends may be far apart."""
    if high == np.inf:
        return 2 * low
    if low:
        return low**0.5 * high**0.5
    return min(high / 2, SAFE_CHANGE / (line.max_change or np.abs(line.direction).max()))
