"""SGD as one of `solve`'s solvers."""

from collections.abc import Iterator

import numpy as np

from fastlr.convergence.iterate import Iterate, Settings
from fastlr.matrix.shuffle import Shuffler
from fastlr.objective.point import Point
from fastlr.solvers.sgd.descent import Descent
from fastlr.solvers.sgd.rules import Recipe
from fastlr.solvers.sgd.state import State

SETBACK = 0.8  # what is left of the step after an epoch that fails to lower the objective


def sgd(start: Point, settings: Settings) -> Iterator[Iterate]:
    problem = start.problem
    samples, (l1, l2, _, _) = problem.samples, problem.penalty
    mass = samples.weights.sum()
    if np.ptp(l1) or np.ptp(l2):
        recipe = Recipe(
            problem.loss, 1 / mass, 1 / mass, lambda at: (l1[at], l2[at]), problem.intercept
        )
    else:
        recipe = Recipe(problem.loss, l1[0] / mass, l2[0] / mass, None, problem.intercept)
    positive = problem.bounded
    state = State.empty(samples.X.n_columns, problem.shape[1], 0, positive)
    state.start_from(start.table, problem.n_rows if start.table[:-1].any() else 0)
    descent = Descent.over_all_rows(state, samples, recipe)

    shuffler, warmth, best = Shuffler(settings.seed), 1.0, start
    while True:
        descent.epoch(shuffler, (warmth, warmth))
        point = Point(problem, state.table())
        change = abs(point.value - best.value) / max(best.value, 1e-300)
        if point.value < best.value:
            best = point
        else:
            warmth = max(warmth * SETBACK, 1e-6)
        yield Iterate(best, change)
