"""Batch proximal gradient descent on centred, scaled columns, with Barzilai-Borwein steps."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from fastlr.convergence.bounds import guess_error
from fastlr.convergence.iterate import Iterate, Settings
from fastlr.linalg.preconditioners import Scaling
from fastlr.objective.point import Point

MEMORY = 10  # these steps work best when the objective only has to beat its recent worst


def gd(start: Point, settings: Settings) -> Iterator[Iterate]:
    problem, point = start.problem, start
    scaling = Scaling(start)
    inverses = scaling.inverses[:, None]
    recent = deque([start.value], MEMORY)
    length = 1.0
    while length > 1e-20:
        gradient = scaling.centre(point.loss_gradient)
        steps = length * inverses
        table = problem.penalty.proximal(point.table - steps * gradient, steps)
        change = table - point.table
        distance = float(np.sum(np.square(change) / np.where(inverses > 0, inverses, 1)))
        if not distance:
            return
        table[-1] -= scaling.means @ change
        trial = Point(problem, table)
        if not trial.value <= max(recent) - 1e-4 * distance / length:
            length /= 4
            continue
        curvature = float(np.vdot(change, scaling.centre(trial.loss_gradient) - gradient))
        length = min(distance / curvature, 1e10) if curvature > 0 else length
        point = trial
        recent.append(point.value)
        yield Iterate(point, guess_error(point, scaling, max(recent) - min(recent)))
