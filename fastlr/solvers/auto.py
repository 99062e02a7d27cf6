"""`solver="auto"`: estimates what each method would cost, and hands over when one falls behind."""

import math
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from fastlr.convergence.certificate import LEAST_TOL
from fastlr.convergence.iterate import SMALL_SIDE, Iterate, Settings, Solver
from fastlr.linalg.schur import schur_pays
from fastlr.matrix.columns import select_rows
from fastlr.matrix.layouts import Layout, to_scipy
from fastlr.matrix.products import row_norms
from fastlr.objective.hessian import row_diagonals
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime import costs, lanes
from fastlr.runtime.types import TINY
from fastlr.solvers.cd.newton import cd
from fastlr.solvers.dual_cd.solver import dual_cd
from fastlr.solvers.least_squares import normal_equations, normal_equations_pay
from fastlr.solvers.newton_cg import newton_cg
from fastlr.solvers.newton_cholesky import newton_cholesky
from fastlr.solvers.quasi_newton import rounded_lbfgs
from fastlr.solvers.row_space import row_space, row_space_cost
from fastlr.solvers.small_newton import is_small, small_newton
from fastlr.solvers.truncated_hessian import TruncatedHessian, can_truncate

type Stage = tuple[str, Solver]  # a route's name and its solver

FACTORISATIONS = 6  # Newton's method takes about so many, unless the Hessian is constant.
# The passes that iterating would take in all: at best, on sparse data, and with no penalty.
FEW_PASSES, USUAL_PASSES, UNPENALISED_PASSES = 15, 100, 2000
OVERHEAD = 2e6  # An iterative solver's Python takes about a millisecond, however small the data.
PASSES_PER_EPOCH, PASSES_PER_GRADIENT = 8, 2  # in an iteration of `dual-cd`, and of `lbfgs`
USUAL_EPOCHS = 30
SCHUR_PASSES, WELL_CONDITIONED = 420, 4  # in all, up to this condition number of the rare columns
SERIAL_SHARE = 0.2  # of that route's time on one thread
MAX_ITERATIONS_LEFT = 200  # A first-order method that promises no earlier end is left.
FIRST_FORECAST = 8  # It takes so many iterations to see a rate.
EASY = 400  # A Hessian's trace below this many times l2 leaves few products to do.
SAMPLE_ROWS = 200


def auto(start: Point, settings: Settings) -> Iterator[Iterate]:
    return chain(_plan(start, settings, first_order=True), start, settings)


def second_order(start: Point, settings: Settings) -> Iterator[Iterate]:
    """The methods that are surest to reach the optimum."""
    return chain(_plan(start, settings, first_order=False), start, settings)


def cd_at_any_size(start: Point, settings: Settings) -> Iterator[Iterate]:
    stages: list[Stage] = [("cd/small", small_newton)] if is_small(start.problem) else []
    return chain([*stages, ("cd", cd)], start, settings)


def chain(stages: Iterable[Stage], point: Point, settings: Settings) -> Iterator[Iterate]:
    """Run each solver from the best point so far, when the last one gives up."""
    for route, solver in stages:
        start = point
        for iterate in solver(start, settings):
            point = iterate.point
            yield iterate._replace(route=iterate.route or route)
        point = point if point.value < start.value else start


def _plan(start: Point, settings: Settings, first_order: bool) -> Iterator[Stage]:
    problem = start.problem
    if first_order and normal_equations_pay(problem, 1):
        yield "", normal_equations
    elif is_small(problem):
        yield "cd/small", small_newton
    if not problem.smooth:
        yield "cd", cd
        return

    (size, width), n_rows = problem.shape, problem.n_rows
    direct = _newton_cost(problem, problem.data.sizes.gram_cost, size)
    in_row_space = row_space_cost(problem)
    in_row_space += _newton_cost(problem, costs.dense_gram_cost(n_rows, n_rows), n_rows)
    if settings.low_memory and size * width > SMALL_SIDE:
        direct = in_row_space = math.inf
    factoring = min(direct, in_row_space)
    passes, first = _iterative_plan(start)
    if not costs.should_factor(factoring, passes * problem.pass_cost + OVERHEAD):
        by_schur = problem.strongly_convex and not settings.low_memory and schur_pays(problem)
        if by_schur and not lanes.in_lane() and _schur_beats_epochs(start):
            budget = min(factoring, USUAL_EPOCHS * PASSES_PER_EPOCH * problem.pass_cost)
            yield "newton-cg/schur", partial(newton_cg, factor_cost=budget, by_schur=True)
        if first_order and first:
            route, solver, passes_each = first
            yield route, partial(_while_fast, solver, passes_each * problem.pass_cost, factoring)
        yield "newton-cg", partial(newton_cg, factor_cost=factoring * 2 / 3, by_schur=by_schur)
    if in_row_space < direct:
        yield "newton-cholesky/row-space", row_space
        yield "newton-cg", partial(newton_cg, factor_cost=direct)
    if direct < math.inf:
        yield "newton-cholesky", newton_cholesky


def _newton_cost(problem: Problem, gram_cost: float, size: int) -> float:
    each = problem.hessian_cost(gram_cost, size)
    return each if problem.loss.constant_hessian else FACTORISATIONS * each


def _iterative_plan(start: Point) -> tuple[int, tuple[str, Solver, int] | None]:
    """Return the passes that iterating would take, and any first-order method to begin with."""
    problem = start.problem
    if not problem.strongly_convex or problem.on_cluster:
        return UNPENALISED_PASSES if problem.has_unpenalised else USUAL_PASSES, None
    if problem.dense and problem.loss.constant_hessian:  # An exact solution is worth more time.
        return 3 * FEW_PASSES, None
    if problem.dense:  # Dense products are several times quicker than epochs.
        return FEW_PASSES, ("lbfgs", rounded_lbfgs, PASSES_PER_GRADIENT)
    if not lanes.in_lane() and _is_easy(start):  # In lanes, epochs are shared.
        return FEW_PASSES, None
    return USUAL_PASSES, ("dual-cd", dual_cd, PASSES_PER_EPOCH)


def _sample(start: Point) -> tuple[Layout, float]:
    """Return some rows that have weight, and their mean curvature over the weakest l2."""
    problem = start.problem
    rows = np.flatnonzero(problem.samples.weights)
    rows = rows[:: len(rows) // SAMPLE_ROWS + 1]
    curvature = row_diagonals(start.per_row("curvatures")[rows]).mean(axis=0).max()
    return select_rows(problem.samples.X, rows), curvature / problem.penalty.l2[:-1].min()


def _is_easy(start: Point) -> bool:
    """Estimate the Hessian's trace from a sample of the rows."""
    X, curvature = _sample(start)
    return bool(start.problem.n_rows * curvature * row_norms(X).mean() < EASY)


def _schur_beats_epochs(start: Point) -> bool:
    """Compare the passes that `newton-cg/schur` would share among threads with those of epochs.

    Its products grow as the root of a row's condition number over the rare columns.
    """
    problem = start.problem
    X, curvature = _sample(start)
    values = to_scipy(X).data
    if not len(values):
        return False
    condition = curvature * np.median(np.square(values)) * problem.n_entries / problem.n_rows
    passes = SCHUR_PASSES * math.sqrt(max(condition / WELL_CONDITIONED, 1))
    if problem.loss.constant_hessian:  # One factorisation and one solve are then enough.
        passes /= 2
    passes *= SERIAL_SHARE + (1 - SERIAL_SHARE) / problem.pool.size
    return bool(passes < USUAL_EPOCHS * PASSES_PER_EPOCH)


def _while_fast(
    solver: Solver, iteration_cost: float, factor_cost: float, start: Point, settings: Settings
) -> Iterator[Iterate]:
    """Run a solver while its recent rate promises an end before a factorisation would."""
    if start.table[:-1].any() and _sparse_factor_wins(start, USUAL_EPOCHS * iteration_cost):
        return
    spent, logs = 0.0, []
    factor_cost = min(factor_cost, MAX_ITERATIONS_LEFT * iteration_cost)
    for iterate in solver(start, settings):
        yield iterate
        spent += iteration_cost / 2  # A method that is under way gets twice the time.
        logs.append(math.log(max(iterate.estimate, TINY)))
        if len(logs) >= FIRST_FORECAST:
            window = len(logs) // 2
            rate = (logs[-window - 1] - min(logs[-2:])) / window
            to_go = max(logs[-1] - math.log(max(settings.tol, LEAST_TOL)), 1.0)
            forecast = iteration_cost * to_go / rate if rate > 0 else math.inf
            if costs.should_factor(factor_cost, max(spent, forecast)):
                return
            if len(logs).bit_count() == 1 and _sparse_factor_wins(iterate.point, forecast):
                return


def _sparse_factor_wins(point: Point, forecast: float) -> bool:
    problem = point.problem
    if not (can_truncate(problem) and forecast > USUAL_PASSES * problem.pass_cost):
        return False
    n_factorisations = 1 if problem.loss.constant_hessian else 2
    return costs.should_factor(n_factorisations * TruncatedHessian(point).cost, forecast)
