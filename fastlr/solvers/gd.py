"""Batch proximal gradient descent on centred, scaled columns, with Barzilai-Borwein steps."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from fastlr.convergence.estimates import estimate_error
from fastlr.convergence.iterate import Iterate, Settings
from fastlr.linalg.preconditioners import Jacobi
from fastlr.objective.point import Point

MEMORY = 10  # These steps work best when the objective only has to beat its recent worst.
SUFFICIENT_DECREASE = 1e-4  # Armijo's condition.
SHORTEST, LONGEST = 1e-20, 1e10  # of the steps, in units of the inverse diagonal


def gd(start: Point, settings: Settings) -> Iterator[Iterate]:
    problem, point = start.problem, start
    moments = start.evaluate("value", "loss_gradient", "moments").moments
    inverses = Jacobi(start).inverses[:, None]
    recent = deque([start.value], MEMORY)
    length = 1.0
    while length > SHORTEST:
        gradient = moments.centre(point.loss_gradient)
        steps = length * inverses
        table = problem.penalty.proximal(point.table - steps * gradient, steps)
        change = table - point.table
        distance = float(np.sum(np.square(change) / np.where(inverses > 0, inverses, 1)))
        if not distance:
            return
        table[-1] -= moments.means @ change
        trial = Point(problem, table).evaluate("value", "loss_gradient")
        if not trial.value <= max(recent) - SUFFICIENT_DECREASE * distance / length:
            length /= 4
            continue
        curvature = float(np.vdot(change, moments.centre(trial.loss_gradient) - gradient))
        length = min(distance / curvature, LONGEST) if curvature > 0 else length
        point = trial
        recent.append(point.value)
        yield Iterate(point, estimate_error(point, moments, max(recent) - min(recent)))
