"""One Newton iteration of `cd`: builds a model on a working set, and minimises it."""

from collections.abc import Iterator

import numpy as np

from fastlr.convergence.bounds import gap, least_curvatures
from fastlr.convergence.iterate import Iterate, Settings
from fastlr.matrix.shuffle import Shuffler
from fastlr.objective.point import Point
from fastlr.runtime.types import Array
from fastlr.solvers.cd.gram import GramModel
from fastlr.solvers.cd.hessians import Hessians
from fastlr.solvers.cd.inner import minimise
from fastlr.solvers.cd.working_set import choose, is_swamped
from fastlr.solvers.newton import Move, Step, newton

LAST_GAIN = 1e-10  # an exact step that gains this share of the objective leaves about its square
FIRST_DAMPING = 0.05  # as a share of the most curvature that a row can have


def cd(start: Point, settings: Settings) -> Iterator[Iterate]:
    return newton(start, _WorkingSetNewton(start, settings).minimise)


class _WorkingSetNewton:
    def __init__(self, start: Point, settings: Settings) -> None:
        self._problem, self._tol = start.problem, settings.tol
        self._wary, self._hessians = is_swamped(start), Hessians(start.problem, settings.frugal)
        shuffle = Shuffler(settings.seed).shuffle
        self._arrange = shuffle if settings.selection == "random" else np.asarray
        self._damping, self._last_damping, self._relief = 0.0, FIRST_DAMPING, 1.0

    def minimise(self, point: Point, last: Move) -> Step:
        problem = self._problem
        self._adapt_damping(cut=last.length < 1 and not problem.quadratic)
        working_set = choose(point, self._wary)
        stiffened = point.stiffened(self._damping) if self._damping else point
        model, goal = self._hessians.model(stiffened, working_set), self._tol * point.value / 2
        decrease, remaining = minimise(model, self._arrange, goal)
        self._hessians.learn(model, decrease / goal if goal else np.inf)
        direction = np.zeros(problem.shape)
        direction.ravel()[working_set] = model.x - model.origin

        # The driver's test is cheaper, but cannot vouch for free features or see below rounding.
        settled = decrease <= (goal if problem.has_free_features else 1e-8 * goal)
        slack = _slack(point, direction) if settled and not self._damping else np.inf
        cheap = isinstance(model, GramModel) and self._hessians.easy
        cheap &= problem.has_free_features or decrease > LAST_GAIN * point.value
        if remaining <= goal:
            remaining = 0.0
        if not problem.quadratic and not problem.smooth:
            remaining = max(remaining, decrease)  # the L1 gap is linear in the model's own error
        return Step(direction, max(decrease, 0.0), slack, remaining, factored=cheap)

    def _adapt_damping(self, cut: bool) -> None:
        """A cut step loses the model's zeros, so the next few models are more cautious."""
        if cut:
            self._damping, self._relief = min(4 * self._damping, 1.0) or self._last_damping, 1.0
        elif self._damping:
            self._last_damping, self._relief = self._damping, 4 * self._relief
            self._damping = self._damping / self._relief if self._relief < 100 else 0.0


def _slack(point: Point, direction: Array) -> float:
    """Return the gap of the whole model after this step, from the exact Hessian."""
    gradient = point.loss_gradient + point.hessian_product(direction)
    gradient -= point.moments[0][:, None] * gradient[-1]
    table, least = point.table + direction, least_curvatures(point)
    return gap(point.problem.penalty, table, gradient, point.value, least)
