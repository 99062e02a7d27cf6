"""Truncated Newton: the model is minimised by preconditioned conjugate gradients."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from fastlr.convergence.bounds import EPSILON, least_curvatures
from fastlr.convergence.iterate import Iterate, Settings
from fastlr.linalg.cholesky import Operator, conjugate_gradient
from fastlr.linalg.preconditioners import Scaling
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime.types import Array
from fastlr.solvers.newton import Move, Step, newton
from fastlr.solvers.stiff_rows import Factoring, can_factor

MAX_PRODUCTS = 2000  # for one model


def newton_cg(start: Point, settings: Settings, budget: float = np.inf) -> Iterator[Iterate]:
    """End once `budget` Hessian products are spent."""
    problem, models = start.problem, _TruncatedModels(start.problem, settings, budget)
    if problem.quadratic and not problem.penalty.l2.any():
        start = models.keep_to_row_space(start)
    for iterate in newton(start, models.minimise):
        yield iterate
        if models.budget <= 0:
            return


class _TruncatedModels:
    def __init__(self, problem: Problem, settings: Settings, budget: float) -> None:
        self._tol, self.budget = settings.tol, budget
        self._factoring = Factoring(can_factor(problem) and not settings.frugal)

    def _steps(
        self, point: Point, precondition: Operator, residual: Array
    ) -> Iterator[tuple[int, Array, float]]:
        """Yield the number of products so far, the step, and what the last product gained."""
        ridge = point.problem.penalty.l2[:, None]

        def product(direction: Array) -> Array:
            self.budget -= 1
            return point.hessian_product(direction) + ridge * direction

        steps = conjugate_gradient(product, precondition, residual)
        limit = int(min(MAX_PRODUCTS, max(self.budget, 1)))
        for count, (direction, gain, _) in enumerate(islice(steps, limit), 1):
            yield count, direction, gain

    def minimise(self, point: Point, last: Move) -> Step:
        problem, scaling, residual = point.problem, Scaling(point), -point.gradient
        least = np.maximum(problem.penalty.l2, least_curvatures(point))
        gap_weights = np.divide(0.5, least, out=np.zeros_like(least), where=least > 0)

        def gap() -> float:
            return float(np.sum(gap_weights @ np.square(scaling.centre(residual))))

        direction, decrease = np.zeros_like(residual), 0.0
        if (slack := gap()) <= self._tol * point.value / 2:  # or rounding noise would be chased
            return Step(direction, decrease, slack, slack)
        factor = self._factoring.begin(point, slack)
        precondition = factor.solve if factor else scaling.precondition
        for count, step, gain in self._steps(point, precondition, residual):
            direction, decrease = step, decrease + gain
            goal = self._tol * max(point.value - decrease, 0.0) + problem.rounding
            # Solve loosely while the model is a poor guide, and ever tighter near the end.
            share = 0.0 if problem.quadratic else min(0.2, (decrease / point.value) ** 0.5)
            if decrease > goal / 10 and count * gain <= share * decrease:
                break
            if count * gain <= 100 * goal and gap() <= goal / 2:
                break
            if self._factoring.is_due(gap, goal):
                break
        slack = gap()
        return Step(direction, decrease, slack, slack)

    def keep_to_row_space(self, start: Point) -> Point:
        """Solve least squares with no scaling, which would lead away from the least norm.

        The preconditioned steps that follow are then small corrections.
        """
        scaled, plain, residual = Scaling(start), Scaling(start), -start.gradient
        inverses = plain.inverses[:-1]
        inverses[:] = inverses.min(where=inverses > 0, initial=1e300)
        direction, left = np.zeros_like(start.table), start.value
        for count, step, gain in self._steps(start, plain.precondition, residual):
            direction, left = step, left - gain
            # Gains also dwindle on a plateau, while the small columns wait for their turn.
            goal = self._tol * max(left, EPSILON * start.value)
            if count * gain <= goal and np.vdot(residual, scaled.precondition(residual)) <= goal:
                break
        return Point(start.problem, start.table + direction)
