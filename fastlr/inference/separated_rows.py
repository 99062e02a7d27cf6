"""The rows that a separated model predicts with certainty, in the limit of its likelihood.

They add nothing to its slope or curvature. So the other rows have an ordinary maximum, and any
term that those determine has an ordinary standard error.
"""

import numpy as np

from fastlr.linalg.cholesky import HessianFactor
from fastlr.objective.point import Line, Point
from fastlr.runtime.types import Array
from fastlr.solvers.line_search import newton_length

CERTAIN = 1e-7  # A row's slope, as a share of the null model's mean loss.
MAX_STEPS = 100  # Each divides the separated rows' slopes by e or more.


def approach_limit(point: Point) -> tuple[Point, Array]:
    """Return a point that is as good as the limit, and which rows are separated there."""
    problem = point.problem
    weights = problem.samples.weights
    least = CERTAIN * Point(problem, problem.null_model()).value / np.count_nonzero(weights)
    for _ in range(MAX_STEPS):
        step = -HessianFactor(point).solve(point.gradient)
        # The step moves each separated row's score by about 1, so this bounds all their slopes.
        decrement = -float(np.vdot(point.gradient, step))
        line = Line(point, step)
        if decrement <= least / 10:
            # The search lengthens steps towards infinity, and so overshoots in the finite terms.
            point = line.at(1.0)
            break
        length, point = newton_length(line, decrement / 2)
        if not length:
            break
    can_recede = problem.loss.recession_signs(problem.samples.y)[:, 0] != 0
    is_certain = np.abs(point.per_row("slopes")[:, 0]) <= least
    return point, can_recede & is_certain & (weights > 0)
