"""Step lengths. A trial costs O(rows + columns), so the search can afford to be nearly exact."""

import numpy as np

from fastlr.convergence.bounds import EPSILON
from fastlr.objective.point import Line, Point

SUFFICIENT_DECREASE = 0.1
SANE_REACH = 20.0  # the change in log-odds to fall back on, after a step that was far too long


def newton_length(line: Line, decrease: float) -> tuple[float, Point]:
    """Take the whole step, unless it gains much less or more than the model's `decrease`."""
    origin, point = line.origin, line.at(1.0)
    noise = 64 * EPSILON * origin.value + origin.problem.rounding
    gain = origin.value - point.value
    if not gain >= SUFFICIENT_DECREASE * decrease - noise:
        return _search(line, 1.0, point, longest=1.0)
    # Far from the optimum the logistic loss flattens out, and Newton's steps fall short.
    # Going further spoils the zeros of an L1 step, so there it takes a larger surplus.
    if gain > (1.1 if origin.problem.smooth else 1.2) * decrease + noise:
        longest = min(origin.problem.penalty.room(origin.table, line.direction), 3.0)
        return _search(line, 1.0, point, longest) if longest > 1 else (1.0, point)
    return 1.0, point


def best_length(line: Line) -> tuple[float, Point]:
    """Minimise along a direction of any scale."""
    slope, curvature = line.first_derivatives
    if not slope < 0 < curvature:
        return 0.0, line.origin
    length = -slope / curvature
    point = line.at(length)
    if point.problem.quadratic and point.value < line.origin.value:
        return length, point
    return _search(line, length, point, np.inf)


def _search(line: Line, length: float, point: Point, longest: float) -> tuple[float, Point]:
    """Newton's method on the length, inside a bracket. The length is zero if nothing is gained."""
    origin = line.origin
    first_slope = line.first_derivatives[0]
    best, low, high = origin, 0.0, np.inf
    last_move = np.inf
    for _ in range(60):
        slope, curvature = line.derivatives(point)
        lower = point.value < origin.value * (1 + 4 * EPSILON)
        if lower and (abs(slope) <= -0.1 * first_slope or (slope < 0 and length == longest)):
            return length, point
        if lower and slope < 0:
            best, low = point, length
        else:
            high = length
        if high - low <= 1e-3 * low or not first_slope < 0:
            break
        move = -slope / max(curvature, 1e-300)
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
    return min(high / 2, SANE_REACH / (line.reach or np.abs(line.direction).max()))
