"""`solver="auto"`: estimates what each method would cost, and hands over when one falls behind.

Costs count the entries of X that a sparse pass reads in the same time. Nothing looks at a clock,
so the same input always takes the same route.
"""

from collections.abc import Iterator
from functools import partial
from math import inf, log

import numpy as np

from fastlr.convergence.iterate import FRUGAL_SIDE, Iterate, Settings, Solver
from fastlr.matrix.layouts import slice_rows
from fastlr.matrix.products import BLAS_ADVANTAGE, row_norms
from fastlr.objective.point import FEW_COLUMNS, Point
from fastlr.objective.problem import Problem
from fastlr.runtime import memory
from fastlr.solvers import covariance
from fastlr.solvers.cd.outer import cd
from fastlr.solvers.dual_cd import dual_cd
from fastlr.solvers.gd import gd
from fastlr.solvers.newton_cg import newton_cg
from fastlr.solvers.newton_cholesky import newton_cholesky
from fastlr.solvers.quasi_newton import lbfgs
from fastlr.solvers.row_space import row_space
from fastlr.solvers.small_newton import small, suits_small
from fastlr.solvers.stiff_rows import StiffRows, can_factor

NEWTON_ITERATIONS = 6
# What iterating would take in all: on dense data at best, on sparse data, and with no penalty.
FEW_PASSES, PASSES, UNPENALISED_PASSES = 15, 100, 2000
TRIFLE = 2e6  # about a millisecond
ROUND_COST = 5e7  # of asking a cluster for anything
PATIENCE = 200  # the most epochs still to go, at the observed rate, that are worth waiting for
WEAK_L1 = 10  # a slope, in units of l1, that seldom ends at a zero coefficient
EPOCH_PRODUCTS = 4  # Hessian products that take as long as an epoch over short rows
USUAL_EPOCHS = 30
EASY = 400  # a trace of the Hessian, in units of l2, that leaves few products to do


def auto(start: Point, settings: Settings) -> Iterator[Iterate]:
    return _relay(_plan(start, first_order=True, frugal=False), start, settings)


def second_order(start: Point, settings: Settings) -> Iterator[Iterate]:
    """The methods that are surest to reach the optimum and to prove it."""
    return _relay(_plan(start, first_order=False, frugal=settings.frugal), start, settings)


def cd_at_any_size(start: Point, settings: Settings) -> Iterator[Iterate]:
    solvers: list[Solver] = [small, cd] if suits_small(start.problem) else [cd]
    return _relay((("cd", solver) for solver in solvers), start, settings)


def _plan(start: Point, first_order: bool, frugal: bool) -> Iterator[tuple[str, Solver]]:
    """Yield the methods to try in turn, each taking over where the last one gave up."""
    problem = start.problem
    (size, width), n_rows = problem.shape, problem.n_rows
    dense = problem.n_entries > n_rows * size / 2
    if first_order and covariance.pays(problem, 1):
        yield covariance.method_name(problem), covariance.from_covariances
    elif suits_small(problem):
        yield "cd", small
    if not problem.smooth:
        lasso = first_order and dense and problem.quadratic and FEW_COLUMNS < size < n_rows
        if lasso and _keeps_most_features(start):
            yield "gd", partial(_while_fast, gd, FEW_PASSES)
        yield "cd", cd
        return

    one_pass = (problem.n_entries / (3 if dense else 1) + 10 * n_rows + size) * max(width / 2, 1)
    one_pass += ROUND_COST if problem.on_cluster else 0
    direct = _newton_cost(problem, size, problem.gram_cost / (1 if dense or width == 1 else 3))
    in_row_space = _row_space_cost(problem)
    if frugal and size * width > FRUGAL_SIDE:
        direct = in_row_space = inf
    factoring = min(direct, in_row_space)

    # Dense products are several times quicker than epochs, and a strong penalty needs few.
    opener, passes = None, UNPENALISED_PASSES if problem.has_free_features else PASSES
    if problem.strongly_convex and not problem.on_cluster:
        if dense and problem.quadratic:  # an exact solution is worth some more time
            passes = 3 * FEW_PASSES
        elif dense:
            opener, passes = ("lbfgs", lbfgs, 2), FEW_PASSES
        elif _is_easy(problem):
            passes = FEW_PASSES
        else:
            opener = "dual-cd", dual_cd, 8
    if factoring > passes * one_pass + TRIFLE:
        if first_order and opener:
            name, solver, passes_each = opener  # what an iteration costs
            patience = min(factoring / (passes_each * one_pass), PATIENCE)
            yield name, partial(_while_fast, solver, patience)
        # Iterate until that has cost about half of what factoring would.
        yield "newton-cg", partial(newton_cg, budget=factoring / (3 * one_pass))
    if in_row_space < direct:
        yield "newton-cholesky", row_space
        yield "newton-cg", partial(newton_cg, budget=direct / one_pass)
    if direct < inf:
        yield "newton-cholesky", newton_cholesky


def _keeps_most_features(start: Point) -> bool:
    """Whether L1 is so weak beside the slopes that working sets would grow to large matrices."""
    if start.problem.on_cluster or start.problem.has_free_features:
        return False
    steep = np.abs(start.gradient) > WEAK_L1 * start.problem.penalty.l1[:, None]
    return bool(steep.mean() > 0.5)


def _is_easy(problem: Problem) -> bool:
    """Judge the Hessian's trace at the null model, from the first rows."""
    X, _, weights, _ = problem.samples
    norms = row_norms(slice_rows(X, slice(0, min(problem.n_rows, 200))))
    trace = weights.sum() * norms.mean()
    if not problem.quadratic:
        shares = problem.outcome_weights / weights.sum()
        trace *= (shares * (1 - shares)).max()
    return bool(trace < EASY * problem.penalty.l2[:-1].min())


def _newton_cost(problem: Problem, size: int, gram_cost: float) -> float:
    width = problem.shape[1]
    unknowns = float(size * width)
    if not memory.fits((4 + problem.pool.size) * unknowns**2):
        return inf
    class_pairs = max(width * (width - 1) / 2, 1)
    each = class_pairs * gram_cost + unknowns**3 / 6 / BLAS_ADVANTAGE + 20 * unknowns**2
    return each if problem.quadratic else NEWTON_ITERATIONS * each


def _row_space_cost(problem: Problem) -> float:
    n, size = problem.n_rows, problem.shape[0]
    if n >= size or problem.on_cluster or (problem.has_free_features and problem.penalty.l2.any()):
        return inf
    square = n**2 / 2 / BLAS_ADVANTAGE
    return size * (square + 2 * n) + n * square + _newton_cost(problem, n, n * square)


def _relay(
    plan: Iterator[tuple[str, Solver]], point: Point, settings: Settings
) -> Iterator[Iterate]:
    for name, solver in plan:
        start = point
        for iterate in solver(start, settings):
            point = iterate.point
            yield iterate._replace(solver=name)
        point = point if point.value < start.value else start


def _while_fast(
    solver: Solver, patience: float, start: Point, settings: Settings
) -> Iterator[Iterate]:
    """Run a solver while its recent rate promises an end within `patience` iterations."""
    if start.table[:-1].any() and _factoring_wins(start, USUAL_EPOCHS):
        return
    logs = []
    for iterate in solver(start, settings):
        yield iterate
        logs.append(log(max(iterate.hint, 1e-300)))
        if len(logs) >= 8:
            window = len(logs) // 2
            rate = (logs[-window - 1] - min(logs[-2:])) / window
            to_go = max(logs[-1] - log(max(settings.tol, 1e-16)), 1.0)
            if not to_go < patience * rate or len(logs) > 2 * patience:
                return
            if len(logs).bit_count() == 1 and _factoring_wins(iterate.point, to_go / rate):
                return


def _factoring_wins(point: Point, epochs: float) -> bool:
    """Whether `newton-cg` would factor the Hessian in less time than these epochs take."""
    products = EPOCH_PRODUCTS * epochs
    worth_a_look = products > PASSES / 2 and can_factor(point.problem)
    n_factorisations = 1 if point.problem.quadratic else 2
    return worth_a_look and n_factorisations * StiffRows(point).products < products
