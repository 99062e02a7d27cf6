"""SGD as one of `solve`'s solvers."""

from collections.abc import Iterator

import numpy as np

from fastlr.convergence.iterate import Iterate, Settings
from fastlr.matrix.shuffle import Shuffler
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.solvers.sgd.epoch import Config, EpochRunner
from fastlr.solvers.sgd.schedules import backtrack
from fastlr.solvers.sgd.state import State


def sgd(start: Point, settings: Settings) -> Iterator[Iterate]:
    """Yield the best point so far after each epoch."""
    problem = start.problem
    samples = problem.samples
    config = _config(problem)
    state = State.empty(samples.X.n_columns, problem.shape[1], 0, config.positive)
    is_warm = start.table[:-1].any()
    state.start_from(start.table, int(np.count_nonzero(samples.weights)) if is_warm else 0)
    runner = EpochRunner.over_all_rows(state, samples, config)

    shuffler = Shuffler(settings.seed)
    multiplier = 1.0
    best = start
    while True:
        runner.run(shuffler, multiplier, multiplier)
        point = Point(problem, state.table())
        change = abs(point.value - best.value) / max(best.value, np.finfo(float).tiny)
        if point.value < best.value:
            best = point
        else:
            multiplier = backtrack(multiplier)
        yield Iterate(best, change)


def _config(problem: Problem) -> Config:
    """Restate the problem for each unit of weight."""
    total = problem.samples.weights.sum()
    l1 = problem.penalty.l1 / total
    l2 = problem.penalty.l2 / total
    positive = problem.bounded
    if np.ptp(l1) or np.ptp(l2):
        return Config(problem.loss, 1.0, 1.0, lambda j: (l1[j], l2[j]), problem.intercept, positive)
    return Config(problem.loss, l1[0], l2[0], None, problem.intercept, positive)
