"""The damped Newton iteration. Its users differ only in how they minimise the quadratic model."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastlr.convergence.bounds import EPSILON, MAX_REACH, floor_from_model
from fastlr.convergence.iterate import Iterate
from fastlr.convergence.separation import Separation
from fastlr.objective.point import Line, Point
from fastlr.runtime.types import Array
from fastlr.solvers.line_search import newton_length


class Step(NamedTuple):
    direction: Array
    decrease: float  # what the quadratic model gains along it
    slack: float  # the most that the model could gain beyond that; infinity if unknown
    remaining: float  # a guess at the gap that is left
    factored: bool = False  # by a factorisation that is cheap enough to polish with


class Move(NamedTuple):
    length: float = 1.0  # the share of the step that the line search took
    reach: float = np.inf  # the most that it changed any row's log-odds


def newton(point: Point, minimise_model: Callable[[Point, Move], Step]) -> Iterator[Iterate]:
    """`minimise_model` gets the point, and how the last step went."""
    problem, separation = point.problem, Separation(point.problem)
    move, last_decrease, idle = Move(), np.inf, 0
    while idle < 3:
        step = minimise_model(point, move)
        line = Line(point, step.direction)
        reach = 0.0 if problem.quadratic else line.reach
        floor = floor_from_model(point, step.decrease, step.slack, reach)
        previous = point
        length, point = newton_length(line, step.decrease)
        move = Move(length, length * reach)

        shrinking = step.decrease < last_decrease / 2
        last_decrease = min(step.decrease, last_decrease)
        idle = 0 if point.value < previous.value or shrinking else idle + 1
        # The model is off by the cube of the step, which leaves about the square of its gain.
        scale = max(point.value, problem.rounding, 1e-300)
        left = 0.0 if problem.quadratic else min(step.decrease / scale, 1.0) ** 2
        yield Iterate(
            point,
            hint=step.remaining / scale + left,
            floor=floor,
            can_polish=step.factored and shrinking and step.decrease > 100 * EPSILON * scale,
            separated=reach > MAX_REACH and separation.shown_by(line, point),
        )
