"""Least squares for a table of targets, which share one factorisation where they can."""

import math

import numpy as np

from fastlr.convergence.driver import Outcome
from fastlr.linalg.cholesky import HessianFactor
from fastlr.multifit.classes import Starts, offset_columns, solve_each
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.results import Fit, fit_from_outcome
from fastlr.runtime import costs, memory
from fastlr.runtime.threads import open_pool, thread_count
from fastlr.runtime.types import Array
from fastlr.solvers.least_squares import (
    NormalEquations,
    Solved,
    Targets,
    normal_equations_pay,
    normal_equations_route,
)
from fastlr.solvers.row_space import RowSpace, row_space_cost
from fastlr.validation.options import Options, Task
from fastlr.validation.problem import build_problem
from fastlr.validation.values import check_finite, check_offset

PASSES_ALONE = 50  # A target takes about so many passes without a factorisation.
BATCH_ENTRIES = 2**22  # So many residuals are held at once.


def solve_targets(task: Task, options: Options, starts: Starts) -> list[Fit]:
    """Fit each column of the task's `y`, with that column's entry of `l1` and `l2`."""
    A, Y, _, l1, l2, _, _ = task
    count = Y.shape[1]
    alike = count > 1 and not A.on_cluster and (l1 == l1[0]).all() and (l2 == l2[0]).all()
    fits = _solve_together(task, options) if alike and options.max_iter is None else {}
    left = [k for k in range(count) if k not in fits]
    offsets = offset_columns(task, count)

    def one_target(place: int) -> Task:
        k = left[place]
        return task._replace(y=Y[:, k], l1=l1[k], l2=l2[k], offset=offsets[k])

    if left:
        starts = starts and [starts[k] for k in left]
        fits |= zip(left, solve_each(A, len(left), one_target, options, starts), strict=True)
    return [fits[k] for k in range(count)]


def _solve_together(task: Task, options: Options) -> dict[int, Fit]:
    """Return the fits that one factorisation can certify, if that pays."""
    Y, count, fits = task.y, task.y.shape[1], {}
    check_finite(Y, "y")
    memory.require(2 * count * task.A.shape[1], f"A model of {count:,} targets")
    offset = None if task.offset is None else check_offset(task.offset, *Y.shape)
    # The problem of a target of zeros has all that the targets share.
    shared = task._replace(y=np.zeros(len(Y)), l1=task.l1[0], l2=task.l2[0], offset=None)
    with open_pool(thread_count(options.n_jobs, task.A.local_entries)) as pool:
        problem, units = build_problem(shared, options, pool)
        route = _choose_route(problem, count, options.solver)
        if route is None:
            return {}
        solver = _SharedSolver(problem, route, options.tol)
        n_batches = min(-(-Y.size // BATCH_ENTRIES), count)
        for batch in np.array_split(np.arange(count), n_batches):
            targets = Y[:, batch[0] : batch[-1] + 1]
            targets = targets if offset is None else targets - offset[:, batch]
            # Each loses one of its own values, so that a constant target becomes exactly zero.
            shifts = targets[problem.samples.weights.argmax()] * problem.intercept
            found = solver.solve(np.subtract(targets, shifts, order="C"), shifts)
            for k, shift, (table, value, certificate) in zip(batch, shifts, found, strict=True):
                point, status = Point(problem, table, value=value), certificate.status(options.tol)
                outcome = Outcome(point, status, certificate, [certificate.error], (route,))
                fits[int(k)] = fit_from_outcome(outcome, units._replace(target_shift=shift))
    return {k: fit for k, fit in fits.items() if fit.converged}


def _choose_route(problem: Problem, count: int, solver: str) -> str | None:
    if not problem.smooth:
        pays = solver == "auto" and normal_equations_pay(problem, count)
        return normal_equations_route(problem) if pays else None
    direct = problem.hessian_cost(problem.data.sizes.gram_cost, problem.shape[0])
    wide = problem.shape[0] > problem.n_rows + 1
    if wide and problem.has_unpenalised:  # Its large null space would be slow to find.
        direct = math.inf
    in_row_space = row_space_cost(problem) if solver == "auto" else math.inf
    forecasts = {"auto": count * PASSES_ALONE * problem.pass_cost, "newton-cholesky": math.inf}
    if not costs.should_factor(min(direct, in_row_space), forecasts.get(solver, 0.0)):
        return None
    if in_row_space < direct:
        return "newton-cholesky/row-space"
    return "newton-cholesky" if problem.has_unpenalised else normal_equations_route(problem)


class _SharedSolver:
    def __init__(self, problem: Problem, route: str, tol: float) -> None:
        self._problem, self._tol = problem, tol
        self._space = RowSpace(problem) if route.endswith("row-space") else None
        self._factored = self._space.problem if self._space else problem
        null = Point(self._factored, np.zeros(self._factored.shape))
        self._factor = HessianFactor(null) if problem.smooth else None

    def solve(self, Y: Array, shifts: Array) -> list[Solved]:
        problem, factor = self._problem, self._factor
        if factor is None:
            equations = NormalEquations(problem, self._tol, Y, shifts)
            return [equations.solve(problem.penalty, k) for k in range(len(shifts))]
        if problem.strongly_convex and not self._space:
            return NormalEquations(problem, self._tol, Y, shifts).solve_all(factor)
        # The first step solves, and the second recovers the digits that the Gram matrix lost.
        targets = Targets(self._factored, self._tol, Y, shifts)
        tables = np.zeros((self._factored.shape[0], len(shifts)))
        tables = factor.least_norm(targets.refine(targets.refine(tables, factor), factor))
        if self._space is None:
            return targets.certify_by_pass(tables, factor)
        lifted = self._space.lift(tables)
        return Targets(problem, self._tol, Y, shifts).certify_by_pass(lifted, None)
