"""Truncated Newton: the model is minimised by preconditioned conjugate gradients."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastlr.convergence.estimates import curvature_shares
from fastlr.convergence.iterate import Iterate, Settings
from fastlr.linalg.cg import Operator, conjugate_gradient
from fastlr.linalg.preconditioners import Jacobi
from fastlr.linalg.schur import SchurHessian
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime import costs
from fastlr.runtime.types import EPSILON, TINY, Array
from fastlr.solvers.newton import Move, Step, newton
from fastlr.solvers.truncated_hessian import SparsePreconditioner, can_truncate

MAX_PRODUCTS = 2000  # for one model
MAX_FORCING = 0.2  # the most of a model's decrease that may be left, far from the optimum
NEAR = 100  # The gap is only worth computing once the gains are within this factor of the goal.


class System(NamedTuple):
    """Newton's equations as conjugate gradients see them, perhaps with a part solved already."""

    residual: Array
    product: Operator
    precondition: Operator
    gap: Callable[[], float]  # of the model, at the residual as it stands
    gain: float = 0.0  # from the part that is solved
    expand: Operator = np.asarray  # turns a solution into a step of all coefficients
    route: str = "newton-cg"


def newton_cg(
    start: Point,
    settings: Settings,
    factor_cost: float = math.inf,
    factor_at_once: bool = False,
    by_schur: bool = False,
) -> Iterator[Iterate]:
    """End once the products have cost as much as a dense factorisation of `factor_cost` would."""
    problem = start.problem
    models = _TruncatedModels(problem, settings, factor_cost, factor_at_once, by_schur)
    if problem.loss.constant_hessian and not problem.penalty.l2.any():
        start = models.keep_to_row_space(start)
    for iterate in newton(start, models.minimise):
        yield iterate
        if models.is_exhausted():
            return


class _TruncatedModels:
    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        factor_cost: float,
        factor_at_once: bool,
        by_schur: bool,
    ) -> None:
        self._tol, self._shares = settings.tol, curvature_shares(problem, settings.tol)
        self._spent, self._factor_cost = 0.0, factor_cost
        possible = can_truncate(problem) and not settings.low_memory
        self._sparse = SparsePreconditioner(problem, possible, possible and factor_at_once)
        self._schur = _SchurSystems(problem) if by_schur else None

    def is_exhausted(self) -> bool:
        return costs.should_factor(self._factor_cost, self._spent)

    def _steps(self, point: Point, system: System) -> Iterator[tuple[int, Array, float]]:
        """Yield the number of products so far, the step, and what the last product gained."""
        steps = conjugate_gradient(system.product, system.precondition, system.residual)
        for count, (direction, gain, _) in enumerate(islice(steps, MAX_PRODUCTS), 1):
            self._spent += 2 * point.problem.pass_cost
            yield count, direction, gain
            if self.is_exhausted():
                return

    def _system(self, point: Point, precondition: Operator | None = None) -> System:
        problem = point.evaluate("value", "loss_gradient", "moments").problem
        residual, moments, ridge = -point.gradient, point.moments, problem.penalty.l2[:, None]
        least = np.maximum(problem.penalty.l2, self._shares * moments.spreads)
        weights = np.divide(0.5, least, out=np.zeros_like(least), where=least > 0)
        return System(
            residual,
            lambda direction: point.hessian_product(direction) + ridge * direction,
            precondition or Jacobi(point).precondition,
            lambda: float(np.sum(weights @ np.square(moments.centre(residual)))),
        )

    def minimise(self, point: Point, last: Move) -> Step:
        problem, factor = point.problem, self._sparse.begin(point)
        if factor:
            system = self._system(point, factor.solve)._replace(route="newton-cg/sparse-cholesky")
        else:
            system = (self._schur and self._schur.at(point)) or self._system(point)
        solution, decrease = np.zeros_like(system.residual), system.gain
        self._sparse.note_gap(first_gap := system.gap())
        solved = first_gap <= self._tol * point.value / 20  # The rest would be rounding.
        for count, step, gain in () if solved else self._steps(point, system):
            solution, decrease, left = step, decrease + gain, count * gain
            goal = self._tol * max(point.value - decrease, 0.0) + problem.rounding
            # Solve loosely while the model is a poor guide, and ever tighter near the end.
            forcing = min(MAX_FORCING, (decrease / point.value) ** 0.5)
            little_left = left <= forcing * (decrease - system.gain)
            if not problem.loss.constant_hessian and decrease > goal / 10 and little_left:
                break
            if left <= NEAR * goal and system.gap() <= goal / 2:
                break
            if self._sparse.is_due(system.gap, goal):
                break
        return Step(system.expand(solution), decrease, system.gap(), route=system.route)

    def keep_to_row_space(self, start: Point) -> Point:
        """Solve least squares with no scaling, which would lead away from the least norm.

        The preconditioned steps that follow are then small corrections.
        """
        scaled, plain = self._system(start), Jacobi(start)
        inverses, residual = plain.inverses[:-1], scaled.residual
        inverses[:] = inverses.min(where=inverses > 0, initial=1 / TINY)
        direction, left = np.zeros_like(start.table), start.value
        for count, step, gain in self._steps(
            start, scaled._replace(precondition=plain.precondition)
        ):
            direction, left = step, left - gain
            # Gains also dwindle on a plateau, while the small columns wait for their turn.
            goal = self._tol * max(left, EPSILON * start.value)
            if count * gain <= goal and np.vdot(residual, scaled.precondition(residual)) <= goal:
                break
        return Point(start.problem, start.table + direction)


class _SchurSystems:
    """Newton's equations with the frequent columns solved exactly. All features have L2."""

    def __init__(self, problem: Problem) -> None:
        assert problem.data.by_columns is not None
        used = np.flatnonzero(problem.data.by_columns.counts()[:-1])
        self._hessian = SchurHessian(problem, used)
        self._head = np.append(used[self._hessian.head], problem.shape[0] - 1)
        self._tail = np.append(used[self._hessian.tail], problem.shape[0] - 1)
        self._ridge = problem.penalty.l2[self._tail]
        self._gap_weights = np.append(0.5 / self._ridge[:-1], 0)
        self._factored = False

    def at(self, point: Point) -> System | None:
        """Return None if the head cannot be factored."""
        problem, hessian, ridge = point.problem, self._hessian, self._ridge
        if not (self._factored and problem.loss.constant_hessian):
            hessian.set_curvatures(point.per_row("curvatures")[:, 0])
            active = np.arange(len(self._head) - (not problem.intercept))
            self._factored = hessian.factor(problem.penalty.l2[self._head], active)
        if not self._factored:
            return None
        gradient = point.gradient[:, 0]
        head_step = -hessian.solve_head(gradient[self._head])
        residual = -gradient[self._tail] - hessian.to_tail(head_step, hessian.no_change())
        residual[-1] = 0
        inverses = 1 / (hessian.tail_diagonal + ridge + TINY)

        def product(tail_step: Array) -> Array:
            image = hessian.product(tail_step)
            image += ridge * tail_step
            return image

        def expand(tail_step: Array) -> Array:
            reaction = hessian.solve_head(hessian.to_head(tail_step, hessian.no_change()))
            direction = -point.table  # An empty column's coefficient goes to zero.
            direction[self._tail, 0] = tail_step
            direction[self._head, 0] = head_step - reaction
            return direction

        def gap() -> float:
            return float(np.einsum("j,j,j->", self._gap_weights, residual, residual))

        gain = -float(head_step @ gradient[self._head]) / 2
        return System(
            residual, product, partial(np.multiply, inverses), gap, gain, expand, "newton-cg/schur"
        )
