"""The method of multipliers for a loss with a kink, and when to prefer it to coordinate descent.

A proximal step on the dual is a problem in the smoothed loss, with each score shifted by its row's
last dual. Newton's methods solve that under any penalty and whatever the scales of the columns, and
its slopes are the next duals. Once the rows on the margin are known, the steps converge quickly.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from fastlr.convergence.estimates import estimate_error
from fastlr.convergence.iterate import Iterate, Settings
from fastlr.objective.data import Data
from fastlr.objective.losses import RowPair, fenchel_young_rows
from fastlr.objective.point import Line, Point
from fastlr.objective.problem import Problem
from fastlr.runtime.types import TINY, Array
from fastlr.solvers.auto import second_order
from fastlr.solvers.hinge_cd import hinge_cd
from fastlr.solvers.small_newton import is_small

ROUTE = "augmented-lagrangian"
FIRST_WIDTH, LEAST_WIDTH = 1.0, 1e-7  # of the smoothing. Slopes lose digits as it narrows.
NARROWEST_START = 0.01  # of the smoothing, from a point that is already good
NARROWING = 5.0  # The width falls by this factor while the rows hold most of the gap.
FORCING = 0.03  # A step is solved to this share of the gap that the last one left.
MAX_NEWTON_STEPS = 50  # in one step
IDLE_GAIN = 1e-14  # A smaller relative gain is rounding.
SPARE = 0.01  # This share of the tolerance may go to keeping rows clear of the margin.
POLISHED = 1e-11  # A small problem is solved to this error.
# A multiplier below this share of its cap gets a new cap, of so many times itself.
TINY_SHARE, HEADROOM = 1e-4, 30.0
MAX_IDLE = 8  # The method ends after so many steps in a row that do not halve the gap.
MAX_ITERATIONS_LEFT = 25  # Coordinate descent is left if it promises no earlier end.
WINDOW = 3  # iterations, over which its rate is measured


def hinge_auto(start: Point, settings: Settings) -> Iterator[Iterate]:
    """Run dual coordinate descent while it is fast, and then the method of multipliers."""
    problem, last = start.problem, Iterate(start)
    if is_small(problem):  # A few more steps are nearly free, and they fix the last digits.
        for step in augmented_lagrangian(start, settings._replace(tol=min(settings.tol, POLISHED))):
            if last.can_polish and step.estimate > settings.tol:  # Rounding has spoilt it.
                yield last._replace(can_polish=False)
            last = step._replace(can_polish=POLISHED < step.estimate <= settings.tol)
            yield last
        return
    if problem.smooth and problem.strongly_convex:
        logs = []
        for last in hinge_cd(start, settings):
            yield last
            logs.append(math.log(max(last.estimate, TINY)))
            if len(logs) > WINDOW:
                rate = (logs[-WINDOW - 1] - logs[-1]) / WINDOW
                to_go = logs[-1] - math.log(max(settings.tol, TINY))
                if not 0 < MAX_ITERATIONS_LEFT * rate > to_go > -WINDOW:
                    break
    if last.duals is not None and last.point.value < start.value:
        yield from _steps(last.point, last.duals, last.estimate, settings)
    else:
        yield from augmented_lagrangian(start, settings)


def augmented_lagrangian(start: Point, settings: Settings) -> Iterator[Iterate]:
    return _steps(start, np.zeros((start.problem.n_rows, 1)), 1.0, settings)


def _steps(point: Point, duals: Array, error: float, settings: Settings) -> Iterator[Iterate]:
    problem, table = point.problem, point.table
    width = float(np.clip(math.sqrt(error), NARROWEST_START, FIRST_WIDTH))
    least, idle, caps = math.inf, 0, problem.samples.weights
    while idle < MAX_IDLE:
        inner_settings = settings._replace(tol=FORCING * min(error, 1.0))
        start = Point(_smoothed(problem, duals, caps, width), table)
        inner, left = _minimise(start, inner_settings)
        table, duals = inner.table, inner.per_row("slopes")
        point = _past_the_margin(Point(problem, table), duals, settings.tol)
        caps = _next_caps(caps, np.abs(duals[:, 0]), problem.samples.weights)
        row_error = _row_gap(point, duals) / max(point.value, TINY)
        error = row_error + left
        yield Iterate(point, error, duals=duals, route=ROUTE)
        if error <= settings.tol:  # The certificate has found more, so the forecast was too low.
            error /= 100**idle
        idle = 0 if settings.tol < error < least / 2 else idle + 1
        least = error if idle == 0 else least
        if row_error > max(left, settings.tol / 10):
            width = max(width / NARROWING, LEAST_WIDTH)


def _next_caps(caps: Array, multipliers: Array, weights: Array) -> Array:
    """Return the weights to smooth with, which are also the most that the multipliers can be.

    A row of huge values has a tiny multiplier. As a tiny share of its cap it would lose its digits.
    """
    is_tiny = (multipliers > 0) & (multipliers < TINY_SHARE * caps)
    raised = np.where(multipliers < caps, caps, np.minimum(caps / TINY_SHARE, weights))
    return np.where(is_tiny, HEADROOM * multipliers, raised)


def _smoothed(problem: Problem, duals: Array, caps: Array, width: float) -> Problem:
    samples, data = problem.samples, problem.data
    offset = width * duals / np.where(caps > 0, caps, 1)[:, None]
    if len(samples.offset):
        offset += samples.offset
    shifted = Data.in_process(
        samples._replace(weights=caps, offset=offset), data.pool, data.origin, data.by_columns
    )
    return replace(problem, loss=problem.loss.smoothed(width), data=shifted)


def _minimise(start: Point, settings: Settings) -> tuple[Point, float]:
    """Return a point near the optimum, and an estimate of its relative error."""
    point, error = start, 0.0
    for iterate in islice(second_order(start, settings), MAX_NEWTON_STEPS):
        last, point, error = point, iterate.point, iterate.estimate
        if not iterate.can_polish:
            # A step may bring new rows onto the parabola, which its own model cannot foresee.
            error = max(error, estimate_error(point, point.moments, error * point.value))
            if error <= settings.tol or not point.value < last.value * (1 - IDLE_GAIN):
                break
    return point, error


def _past_the_margin(point: Point, duals: Array, tol: float) -> Point:
    """Stretch the coefficients so that no row which belongs on the margin is short, if that pays.

    With a weak penalty on separable data, even the rounding of such a shortfall would exceed `tol`.
    """
    _, y, weights, _ = point.problem.samples
    shortfalls = 1 - (2 * y - 1) * point.per_row("scores")[:, 0]
    worst = shortfalls.max(where=np.abs(duals[:, 0]) < weights, initial=0.0)
    stretched = Line(point, point.table).at(worst + SPARE * tol)
    if point.problem.bounded:  # Clipping has left the line.
        stretched = Point(point.problem, stretched.table)
    pays = stretched.value - point.value < -SPARE * tol * point.value
    is_separable = point.value < 2 * point.problem.penalty.value(point.table)
    return stretched if pays or (is_separable and worst < SPARE * tol) else point


def _row_gap(point: Point, duals: Array) -> float:
    _, y, weights, _ = point.problem.samples
    scores, slopes, curvatures = map(point.per_row, ("scores", "slopes", "curvatures"))
    rows = RowPair(scores, slopes, curvatures, duals, 1.0)
    return fenchel_young_rows(point.problem.loss, y, weights, rows)
