"""Truncated Newton: the model is minimised by preconditioned conjugate gradients."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from fastlr.convergence.estimates import curvature_shares
from fastlr.convergence.iterate import Iterate, Settings
from fastlr.linalg.cg import Operator, conjugate_gradient
from fastlr.linalg.preconditioners import Jacobi
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime import costs
from fastlr.runtime.types import EPSILON, Array
from fastlr.solvers.newton import Move, Step, newton
from fastlr.solvers.truncated_hessian import SparsePreconditioner, can_truncate

MAX_PRODUCTS = 2000  # for one model
MAX_FORCING = 0.2  # the most of a model's decrease that may be left, far from the optimum
NEAR = 100  # The gap is only worth computing once the gains are within this factor of the goal.


def newton_cg(
    start: Point, settings: Settings, factor_cost: float = math.inf, factor_at_once: bool = False
) -> Iterator[Iterate]:
    """End once the products have cost as much as a dense factorisation of `factor_cost` would."""
    problem = start.problem
    models = _TruncatedModels(problem, settings, factor_cost, factor_at_once)
    if problem.loss.constant_hessian and not problem.penalty.l2.any():
        start = models.keep_to_row_space(start)
    for iterate in newton(start, models.minimise):
        yield iterate
        if models.is_exhausted():
            return


class _TruncatedModels:
    def __init__(
        self, problem: Problem, settings: Settings, factor_cost: float, factor_at_once: bool
    ) -> None:
        self._tol, self._shares = settings.tol, curvature_shares(problem, settings.tol)
        self._spent, self._factor_cost = 0.0, factor_cost
        possible = can_truncate(problem) and not settings.low_memory
        self._sparse = SparsePreconditioner(problem, possible, possible and factor_at_once)

    def is_exhausted(self) -> bool:
        return costs.should_factor(self._factor_cost, self._spent)

    def _steps(
        self, point: Point, precondition: Operator, residual: Array
    ) -> Iterator[tuple[int, Array, float]]:
        """Yield the number of products so far, the step, and what the last product gained."""
        ridge = point.problem.penalty.l2[:, None]

        def product(direction: Array) -> Array:
            self._spent += 2 * point.problem.pass_cost
            return point.hessian_product(direction) + ridge * direction

        steps = conjugate_gradient(product, precondition, residual)
        for count, (direction, gain, _) in enumerate(islice(steps, MAX_PRODUCTS), 1):
            yield count, direction, gain
            if self.is_exhausted():
                return

    def minimise(self, point: Point, last: Move) -> Step:
        problem = point.evaluate("value", "loss_gradient", "moments").problem
        residual, moments = -point.gradient, point.moments
        least = np.maximum(problem.penalty.l2, self._shares * moments.spreads)
        gap_weights = np.divide(0.5, least, out=np.zeros_like(least), where=least > 0)

        def gap() -> float:
            return float(np.sum(gap_weights @ np.square(moments.centre(residual))))

        direction, decrease = np.zeros_like(residual), 0.0
        if (first_gap := gap()) <= self._tol * point.value / 20:  # The rest would be rounding.
            return Step(direction, decrease, first_gap)
        factor = self._sparse.begin(point, first_gap)
        precondition = factor.solve if factor else Jacobi(point).precondition
        for count, step, gain in self._steps(point, precondition, residual):
            direction, decrease, left = step, decrease + gain, count * gain
            goal = self._tol * max(point.value - decrease, 0.0) + problem.rounding
            # Solve loosely while the model is a poor guide, and ever tighter near the end.
            forcing = min(MAX_FORCING, (decrease / point.value) ** 0.5)
            if not problem.loss.constant_hessian and goal / 10 < decrease >= left / forcing:
                break
            if left <= NEAR * goal and gap() <= goal / 2:
                break
            if self._sparse.is_due(gap, goal):
                break
        return Step(direction, decrease, gap(), route="newton-cg/sparse-cholesky" if factor else "")

    def keep_to_row_space(self, start: Point) -> Point:
        """Solve least squares with no scaling, which would lead away from the least norm.

        The preconditioned steps that follow are then small corrections.
        """
        start.evaluate("value", "loss_gradient", "moments")
        scaled, plain, residual = Jacobi(start), Jacobi(start), -start.gradient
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
