"""Follows the optimum as the penalty weakens.

A `problem` here has the penalty of strength 1, and so stands for all multiples of that penalty.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fastlr.convergence.driver import Outcome
from fastlr.convergence.iterate import Settings
from fastlr.multifit.predictor_corrector import Tracker
from fastlr.multifit.screening import Screen
from fastlr.multifit.solution import Solution, Visit
from fastlr.objective.penalty import Penalty
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime.types import Array
from fastlr.solvers import covariance
from fastlr.solvers.registry import run
from fastlr.validation.options import Options
from fastlr.validation.values import LARGEST

MARGIN = 1 + 1e-10  # so that rounding lets no coefficient in at the first strength
FIRST_FREEDOM = 0.1  # the most degrees of freedom at the first strength of an L2 grid


def uses_covariances(problem: Problem, options: Options, n_fits: int) -> bool:
    return options.solver == "auto" and options.max_iter != 0 and covariance.pays(problem, n_fits)


def default_grid(problem: Problem, count: int, eps: float) -> Array:
    """Return falling strengths, from one at which the penalised coefficients barely matter."""
    l1, _, l2 = problem.penalty
    base = _unpenalised_fit(problem)
    if problem.has_l1:
        first = MARGIN * problem.penalty.pulls(base.loss_gradient)[l1 > 0].max()
    else:
        freedom = problem.shape[1] * np.sum(base.moments[1][l2 > 0] / l2[l2 > 0])
        first, eps = freedom / FIRST_FREEDOM, eps**2
    # If no coefficient ever enters, one grid is as good as another.
    return (first if first > 0 else 1.0) * np.geomspace(1, eps, count)


def column_curvatures(problem: Problem) -> Array:
    """Return the diagonal of the loss's Hessian at the null model, with the columns centred."""
    return Point(problem, problem.null_model()).moments[1]


def _unpenalised_fit(problem: Problem) -> Point:
    """Return the optimum under an endless penalty, to rounding level."""
    _, l1_negative, l2 = problem.penalty
    if not (problem.has_free_features or len(problem.samples.offset)):
        return Point(problem, problem.null_model())
    wall = np.where(problem.penalty.free(), 0.0, LARGEST)
    walled = replace(problem, penalty=Penalty(wall, np.maximum(wall, l1_negative), 0 * l2))
    start = Point(walled, problem.null_model())
    return run("auto", start, Settings(tol=1e-13), None, None).point


def follow(
    problem: Problem,
    strengths: Array,
    options: Options,
    trail: Sequence[tuple[float, Solution]] = (),
) -> Iterator[tuple[int, Solution]]:
    """Yield each place in `strengths` with its solution, from the strongest to the weakest.

    `trail` holds the last strengths and solutions of a path that this one continues.
    """
    places = np.argsort(-strengths, kind="stable").tolist()
    falling = strengths[places].tolist()
    if uses_covariances(problem, options, len(strengths)):
        solutions = _from_covariances(problem, falling, options)
    else:
        solutions = _walk(problem, falling, options, [Visit(problem, *point) for point in trail])
    return zip(places, solutions, strict=True)


def _from_covariances(
    problem: Problem, strengths: list[float], options: Options
) -> Iterator[Solution]:
    sums, name = covariance.Covariances(problem), covariance.method_name(problem)
    for strength in strengths:
        # Through the pool, which is where a fold hears that it should stop.
        [(table, value, error)] = problem.pool.map(sums.solve, [problem.penalty.times(strength)])
        if strength and error <= options.tol:
            rows = np.flatnonzero(table)
            yield Solution(rows, table[rows], value, "converged", error, [error], name)
        else:
            start = table if math.isfinite(value) and strength else problem.null_model()
            yield Solution.from_outcome(options.run(Point(problem.times(strength), start)))


def _walk(
    problem: Problem, strengths: list[float], options: Options, trail: list[Visit]
) -> Iterator[Solution]:
    """Track the optimum wherever that pays, and leave the other points to the solver."""
    screen = Screen(problem, options.tol)
    tracker = Tracker(problem, options.tol, options.max_iter)
    for strength in strengths:
        solution = None
        if trail and options.solver == "auto":
            solution = tracker.advance(trail[-1], strength)
        if solution is None:
            outcome = _solve_at(problem, strength, trail, screen, options)
            visit = Visit(problem, strength, Solution.from_outcome(outcome), point=outcome.point)
        else:
            visit = Visit(problem, strength, solution)
        yield visit.solution
        sound = visit.solution.status != "separated" and math.isfinite(visit.solution.value)
        trail = [*trail[-1:], visit] if sound else []


def _solve_at(
    problem: Problem, strength: float, trail: list[Visit], screen: Screen, options: Options
) -> Outcome:
    whole = problem.times(strength)
    if not trail:
        return options.run(Point(whole, problem.null_model()))
    last = trail[-1]
    narrow = screen.narrow(last.point, last.strength, strength)
    if narrow is None:
        return options.run(_start(whole, last.point, _trend(trail, strength, slice(None))))
    trend = _trend(trail, strength, narrow.rows)
    outcome = options.run(_start(narrow.problem.times(strength), narrow.cut(last.point), trend))
    point = narrow.widen(outcome.point, whole)
    if outcome.status == "converged" and screen.proves(point, strength, outcome.error):
        return outcome._replace(point=point)
    return options.run(point if outcome.status == "converged" else _start(whole, last.point, None))


def _trend(trail: list[Visit], strength: float, rows: Array | slice) -> Array | None:
    """Return how far these coefficients will move by `strength`, if they go on as they were."""
    earlier, last = trail[0], trail[-1]
    if not earlier.strength > last.strength > strength > 0:
        return None
    steps = np.log(last.strength / strength) / np.log(earlier.strength / last.strength)
    if last.point.problem.quadratic and not last.point.problem.penalty.l2.any():
        steps = (last.strength - strength) / (earlier.strength - last.strength)  # exact for a lasso
    return steps * (last.point.table[rows] - earlier.point.table[rows])


def _start(problem: Problem, last: Point, trend: Array | None) -> Point:
    """Return the last solution as a point of `problem`, or its extrapolation if that is better."""
    start = last.under(problem)
    if trend is None:
        return start
    table = last.table + trend
    table[(table * last.table <= 0) & (problem.penalty.l1_negative > 0)[:, None]] = 0
    guess = Point(problem, table)
    return guess if guess.value < start.value else start
