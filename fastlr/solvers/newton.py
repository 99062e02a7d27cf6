"""The damped Newton iteration. Its users differ only in how they minimise the quadratic model."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastlr.convergence.iterate import Iterate
from fastlr.convergence.separation import Separation
from fastlr.linalg.cholesky import HessianFactor
from fastlr.objective.point import Line, Point
from fastlr.runtime.types import EPSILON, TINY, Array
from fastlr.solvers.line_search import newton_length

# The method ends after so many steps in a row whose forecast gain has not halved, and that gain
# nothing; or after many more that gain too little to matter.
MAX_IDLE, MAX_SLOW, TOO_LITTLE = 4, 30, 1e-7
ROUNDING_LEVEL = 100 * EPSILON  # A smaller relative gain is not worth polishing for.


class Step(NamedTuple):
    direction: Array
    decrease: float  # what the quadratic model gains along it
    remaining: float  # an estimate of the gap that is left
    can_polish: bool = False  # whether another such step would be cheap
    route: str = ""


class Move(NamedTuple):
    length: float = 1.0  # the share of the step that the line search took
    line: Line | None = None

    @property
    def curvature_change(self) -> float:
        """The most that it changed the logarithm of any row's curvature."""
        return self.length * self.line.curvature_change if self.line else np.inf


def newton(
    point: Point,
    minimise_model: Callable[[Point, Move], Step],
    factor_after: Callable[[Move], HessianFactor | None] | None = None,
) -> Iterator[Iterate]:
    """`minimise_model` gets the point, and how the last step went."""
    problem, separation = point.problem, Separation(point.problem)
    move, last_decrease, idle, slow = Move(), np.inf, 0, 0
    while idle < MAX_IDLE and slow < MAX_SLOW:
        step = minimise_model(point, move)
        line = Line(point, step.direction)
        length, point = newton_length(line, step.decrease)
        move = Move(length, line)

        shrinking = step.decrease < last_decrease / 2
        last_decrease = min(step.decrease, last_decrease)
        idle = 0 if point.value < line.origin.value or shrinking else idle + 1
        slow = 0 if point.value < line.origin.value * (1 - TOO_LITTLE) or shrinking else slow + 1
        scale = max(point.value, problem.rounding, TINY)
        # The model is off by the cube of the step, which leaves about the square of its gain.
        left = 0.0 if problem.loss.constant_hessian else min(step.decrease / scale, 1.0) ** 2
        yield Iterate(
            point,
            estimate=step.remaining / scale + left,
            can_polish=step.can_polish and shrinking and step.decrease > ROUNDING_LEVEL * scale,
            separated=separation.shown_by(line, point),
            factor=factor_after and factor_after(move),
            route=step.route,
        )
