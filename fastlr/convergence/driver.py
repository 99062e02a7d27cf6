"""Runs a solver: the stop test, the history and the callback, the same for every method."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from fastlr.convergence.bounds import EPSILON, floor_from_gradient, relative_error
from fastlr.convergence.iterate import Iterate, Settings, Solver
from fastlr.objective.point import Point

Status: TypeAlias = Literal["converged", "max_iter", "stalled", "stopped", "separated", "one_class"]
Observer: TypeAlias = Callable[[int, Point, float], bool]  # iteration, point, error; True stops

REFEREE_ITERATIONS = 100
SETTLED = 100.0  # an objective that fell by less than this times `tol` may be near its optimum


class Outcome(NamedTuple):
    point: Point
    status: Status
    error: float
    history: list[float]
    solver: str = ""


class StopTest:
    """Keeps the best lower bound on the optimum, and decides when a new one is worth its cost."""

    def __init__(self, settings: Settings, referee: Solver | None) -> None:
        self.floor = 0.0
        self.separated = False
        self._settings = settings
        self._referee = referee
        self._refereed = False
        self._calibration = 1.0  # the last measured error over the solver's hint
        self._due = 8 if referee else 32  # the iteration by which to measure, whatever the hint
        self._last = np.inf, np.inf  # the objective and the error at the last measure
        self._most_calibration = 1e3 if referee else 10.0

    def passes(self, error: float) -> bool:
        return error <= max(self._settings.tol, 16 * EPSILON)

    def assess(self, iterate: Iterate, n_iter: int) -> tuple[float, bool]:
        """Return the iterate's error, and whether that is a bound rather than a guess."""
        self.floor = max(self.floor, iterate.floor)
        self.separated |= iterate.separated
        if iterate.can_polish:
            return iterate.hint, False
        if iterate.floor and self.passes(error := relative_error(iterate.point, self.floor)):
            return error, True
        guess = iterate.hint * self._calibration
        if not (self.passes(guess) or n_iter >= self._due):
            return guess, False
        self._due = max(self._due, n_iter * 3 // 2)
        error = self.measure(iterate)

        value, (last_value, last_error) = iterate.point.value, self._last
        self._last = value, error
        settled = self.passes(abs(last_value - value) / max(value, 1e-300) / SETTLED)
        if error == np.inf:
            hopeless = settled or self.passes(guess)
        else:  # twice the progress since the last measure would not be enough
            progress = min(error / (last_error or np.inf), 1.0)
            hopeless = settled and not self.passes(error * progress**2)
        if hopeless:
            error = self.appeal(iterate.point)
        if (self.passes(guess) or self._refereed) and iterate.hint > 0 and error < np.inf:
            self._calibration = min(error / iterate.hint, self._most_calibration)
        return error, True

    def measure(self, iterate: Iterate) -> float:
        point, problem = iterate.point, iterate.point.problem
        if problem.has_free_features:
            self.separated |= not problem.quadratic and point.value <= problem.negligible
        elif np.isfinite(point.value) and not self._refereed:
            witness = iterate.witness() if iterate.witness else point
            self.floor = max(self.floor, floor_from_gradient(witness))
        return relative_error(point, self.floor)

    def appeal(self, point: Point) -> float:
        """Where the gradient proves too little, let Newton's method find the optimum, once."""
        referee, self._referee = self._referee, None
        if referee and np.isfinite(point.value):
            tighter = self._settings._replace(tol=self._settings.tol / 10)
            test = StopTest(tighter, None)
            outcome = drive(referee(point, tighter), point, test, REFEREE_ITERATIONS)
            self._refereed = outcome.status == "converged"
            self.floor = max(self.floor, test.floor)
            self.separated |= test.separated
        return relative_error(point, self.floor)


def drive(
    iterates: Iterator[Iterate],
    start: Point,
    test: StopTest,
    max_iter: int,
    observe: Observer | None = None,
) -> Outcome:
    iterate = Iterate(start)
    history: list[float] = []
    status: Status = "stalled" if max_iter else "max_iter"
    for n_iter, iterate in enumerate(islice(iterates, max_iter), 1):
        error, bounded = test.assess(iterate, n_iter)
        history.append(error)
        stop = observe is not None and observe(n_iter, iterate.point, error)
        if test.separated or (bounded and test.passes(error)):
            break
        if bounded and not np.isfinite(iterate.point.value):
            break
        if stop or n_iter == max_iter:
            status = "stopped" if stop else "max_iter"
            break

    if not (history and test.passes(history[-1])) and not iterate.point.value <= start.value:
        iterate = Iterate(start, solver=iterate.solver)
    point = iterate.point
    error = relative_error(point, test.floor)
    if not test.passes(error) and not test.separated:
        error = test.measure(iterate)
        unjudged = status == "max_iter" and point.problem.has_free_features
        if not test.passes(error) and (status == "stalled" or unjudged):
            error = test.appeal(point)
    if test.separated:
        status, error = "separated", np.inf
    elif test.passes(error):
        status = "converged"
    if history:
        history[-1] = error
    return Outcome(point, status, error, history, iterate.solver)
