"""Follows the optimum as the penalty weakens.

A `problem` here has the penalty of strength 1, and so stands for all multiples of that penalty.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from fastlr.convergence.driver import Outcome
from fastlr.convergence.dual_points import certify_point
from fastlr.convergence.iterate import Settings
from fastlr.multifit import predictor_corrector
from fastlr.multifit.screening import StrongRule
from fastlr.multifit.solution import Solution
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime.types import Array
from fastlr.solvers import least_squares
from fastlr.solvers.registry import run
from fastlr.validation.options import Options

Trail: TypeAlias = Sequence[tuple[float, Solution]]  # the last strengths of a path, and solutions

MARGIN = 1 + 1e-10  # so that rounding lets no coefficient in at the first strength
FIRST_FREEDOM = 0.1  # the most degrees of freedom at the first strength of an L2 grid


def uses_normal_equations(problem: Problem, options: Options, n_fits: int) -> bool:
    if options.solver.endswith("/normal-equations"):
        return least_squares.suits_normal_equations(problem)
    may_choose = options.solver == "auto" and options.max_iter != 0
    return may_choose and least_squares.normal_equations_pay(problem, n_fits)


def may_predict(options: Options) -> bool:
    return options.solver in ("auto", predictor_corrector.ROUTE)


def default_grid(problem: Problem, count: int, eps: float) -> Array:
    """Return falling strengths, from one at which the penalised coefficients barely matter."""
    l1, l2 = problem.penalty[:2]
    base = _unpenalised_fit(problem)
    if problem.has_l1:
        first = MARGIN * problem.penalty.critical_strengths(base.loss_gradient)[l1 > 0].max()
    else:
        freedom = problem.shape[1] * np.sum(base.moments.spreads[l2 > 0] / l2[l2 > 0])
        first, eps = freedom / FIRST_FREEDOM, eps**2
    # If no coefficient ever enters, one grid is as good as another.
    return (first if first > 0 else 1.0) * np.geomspace(1, eps, count)


def column_curvatures(problem: Problem) -> Array:
    """Return the diagonal of the loss's Hessian at the null model, with the columns centred."""
    return Point(problem, problem.null_model()).moments.spreads


def _unpenalised_fit(problem: Problem) -> Point:
    """Return the optimum under an endless penalty, to rounding level."""
    if not (problem.has_unpenalised or len(problem.samples.offset)):
        return Point(problem, problem.null_model())
    penalty, null = problem.penalty, problem.null_model()
    lower, upper = (np.where(penalty.unpenalised(), bound, null[:, 0]) for bound in penalty[2:])
    fixed = problem.with_penalty(penalty._replace(lower=lower, upper=upper))
    return run("auto", Point(fixed, null), Settings(tol=0.0), None, None).point


def follow(
    problem: Problem, strengths: Array, options: Options, trail: Trail = ()
) -> Iterator[tuple[int, Solution]]:
    """Yield each place in `strengths` with its solution, from the strongest to the weakest.

    `trail` is the end of a path that this one continues.
    """
    places = np.argsort(-strengths, kind="stable").tolist()
    falling = strengths[places].tolist()
    if uses_normal_equations(problem, options, len(strengths)):
        solutions = _from_normal_equations(problem, falling, options)
    else:
        solutions = _walk(problem, falling, options, trail)
    return zip(places, solutions, strict=True)


def _from_normal_equations(
    problem: Problem, strengths: list[float], options: Options
) -> Iterator[Solution]:
    equations = least_squares.NormalEquations(problem, options.tol)
    route = (least_squares.normal_equations_route(problem),)
    for strength in strengths:
        # This goes through the pool, which is where a fold hears that it should stop.
        [(table, value, found)] = problem.pool.map(
            equations.solve, [problem.penalty.times(strength)]
        )
        if strength and found.passes(options.tol):
            rows, status = np.flatnonzero(table), found.status(options.tol)
            yield Solution(rows, table[rows], value, status, found, [found.error], route)
        else:
            start = table if math.isfinite(value) and strength else problem.null_model()
            finish = replace(options, solver="auto")
            yield Solution.from_outcome(finish.run(Point(problem.times(strength), start)))


def _walk(
    problem: Problem, strengths: list[float], options: Options, trail: Trail
) -> Iterator[Solution]:
    """Predict and correct wherever that pays, and leave the other points to the solver."""
    rule = StrongRule(problem, always=options.solver == "cd/screening")
    stepper = predictor_corrector.PredictorCorrector(problem, options.tol, options.max_iter)
    point = None  # the last one, if a solver found it
    for strength in strengths:
        solution = None
        if trail and may_predict(options):
            solution = stepper.advance(trail[-1][1], trail[-1][0], strength)
        if solution is None:
            outcome = _solve_at(problem, strength, trail, point, rule, options)
            solution, point = Solution.from_outcome(outcome), outcome.point
        else:
            point = None
        yield solution
        sound = solution.status != "separated" and math.isfinite(solution.value)
        trail = [*trail[-1:], (strength, solution)] if sound else []


def _solve_at(
    problem: Problem,
    strength: float,
    trail: Trail,
    last: Point | None,
    rule: StrongRule,
    options: Options,
) -> Outcome:
    whole = problem.times(strength)
    if not trail:
        return options.run(Point(whole, problem.null_model()))
    last = last or trail[-1][1].point(whole)
    trend = _trend(trail, strength, last)
    reduced = rule.reduce(last, trail[-1][0], strength)
    if reduced is None:
        return options.run(_start(whole, last, trend))
    trend = None if trend is None else trend[reduced.rows]
    outcome = options.run(_start(reduced.problem.times(strength), reduced.restrict(last), trend))
    if outcome.status != "converged":
        return options.run(last.under(whole))
    point = reduced.extend(outcome.point, whole)
    found = certify_point(point, options.tol)
    if not found.passes(options.tol):
        return options.run(point)
    history, route = [*outcome.history[:-1], found.error], ("cd/screening", *outcome.route)
    return Outcome(point, found.status(options.tol), found, history, route)


def _trend(trail: Trail, strength: float, last: Point) -> Array | None:
    """Return how far the coefficients will move by `strength`, if they go on as they were."""
    (earlier, before), latest, problem = trail[0], trail[-1][0], last.problem
    if not earlier > latest > strength > 0:
        return None
    steps = math.log(latest / strength) / math.log(earlier / latest)
    if problem.loss.constant_hessian and not problem.penalty.l2.any():
        steps = (latest - strength) / (earlier - latest)  # A lasso's path is piecewise linear.
    return steps * (last.table - before.point(problem).table)


def _start(problem: Problem, last: Point, trend: Array | None) -> Point:
    """Return the last solution as a point of `problem`, or its extrapolation if that is better."""
    start = last.under(problem)
    if trend is None:
        return start
    table = last.table + trend
    table[(table * last.table <= 0) & (problem.penalty.l1 > 0)[:, None]] = 0
    guess = Point(problem, problem.penalty.clip(table))
    return guess if guess.value < start.value else start
