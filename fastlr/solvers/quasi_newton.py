"""L-BFGS, BFGS and nonlinear conjugate gradients: three rules for a direction, one line search.

SciPy's versions cannot use what a linear model offers: a preconditioner from the columns, and a
line search that needs no pass over X.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Protocol

import numpy as np
from scipy.linalg import blas

from fastlr.convergence.estimates import estimate_error
from fastlr.convergence.iterate import ROUGH_TOL, Iterate, Settings
from fastlr.linalg.cg import add_multiple
from fastlr.linalg.preconditioners import Jacobi, preconditioner
from fastlr.objective.point import Line, Point
from fastlr.runtime.types import Array
from fastlr.solvers.line_search import best_length

LBFGS_MEMORY = 6
RESCALE_AT = (4, 10, 30, 90)  # iterations; the curvatures settle as the fit goes on


def lbfgs(start: Point, settings: Settings) -> Iterator[Iterate]:
    return _descend(start, _LimitedMemory(), settings.tol)


def rounded_lbfgs(start: Point, settings: Settings) -> Iterator[Iterate]:
    """Take the steps on a float32 copy of a dense X, if that is allowed. They are judged on X."""
    problem = start.problem
    data = problem.data.rounded if settings.tol >= ROUGH_TOL and not settings.low_memory else None
    if data is None:
        yield from lbfgs(start, settings)
        return
    for iterate in lbfgs(Point(replace(problem, data=data), start.table), settings):
        yield iterate._replace(point=Point(problem, iterate.point.table))


def bfgs(start: Point, settings: Settings) -> Iterator[Iterate]:
    return _descend(start, _FullMemory(start), settings.tol)


def cg(start: Point, settings: Settings) -> Iterator[Iterate]:
    return _descend(start, _Conjugate(), settings.tol)


class _Rule(Protocol):
    def direction(self, gradient: Array, scaling: Jacobi) -> Array: ...

    def learn(self, step: Array, gradient_change: Array, curvature: float) -> None: ...


def _descend(point: Point, rule: _Rule, tol: float) -> Iterator[Iterate]:
    moments = point.evaluate("value", "loss_gradient", "moments").moments
    scaling = preconditioner(point, budget=1)
    recent = deque([point.value], 4)
    error = estimate_error(point, moments, point.value)
    half_way = (error * tol) ** 0.5  # beyond it, the end comes too soon to repay a new scaling
    for n_iter in count(1):
        if n_iter in RESCALE_AT and error > half_way and not point.problem.loss.constant_hessian:
            scaling = preconditioner(point, budget=n_iter)
            moments = point.moments
        _, better = best_length(Line(point, rule.direction(point.gradient, scaling)))
        if better is point:
            _, better = best_length(Line(point, -scaling.precondition(point.gradient)))
        if better is point:
            return
        step, change = better.table - point.table, better.gradient - point.gradient
        if (curvature := float(np.vdot(step, change))) > 0:
            rule.learn(step, change, curvature)
        point = better
        recent.append(point.value)
        error = estimate_error(point, moments, recent[0] - recent[-1])
        yield Iterate(point, error)


class _Conjugate:
    """Hestenes and Stiefel's rule, restarted when it turns negative."""

    _last: tuple[Array, Array, float] | None = None

    def direction(self, gradient: Array, scaling: Jacobi) -> Array:
        direction = -scaling.precondition(gradient)
        if self._last:
            step, change, curvature = self._last
            add_multiple(direction, max(-float(np.vdot(direction, change)) / curvature, 0), step)
        return direction

    def learn(self, step: Array, gradient_change: Array, curvature: float) -> None:
        self._last = step, gradient_change, curvature


class _LimitedMemory:
    """Nocedal's two loops."""

    def __init__(self) -> None:
        self._pairs: deque[tuple[Array, Array, float]] = deque(maxlen=LBFGS_MEMORY)

    def direction(self, gradient: Array, scaling: Jacobi) -> Array:
        direction, amounts = -gradient, []
        for step, change, curvature in reversed(self._pairs):
            amounts.append(float(np.vdot(step, direction)) / curvature)
            add_multiple(direction, -amounts[-1], change)
        direction = scaling.precondition(direction)
        for step, change, curvature in self._pairs:
            add_multiple(direction, amounts.pop() - np.vdot(change, direction) / curvature, step)
        return direction

    def learn(self, step: Array, gradient_change: Array, curvature: float) -> None:
        self._pairs.append((step, gradient_change, curvature))


class _FullMemory:
    """The inverse Hessian is the first preconditioner plus a dense correction."""

    def __init__(self, start: Point) -> None:
        self._scaling = preconditioner(start, budget=1)
        self._correction = np.zeros((start.table.size, start.table.size), order="F")

    def _apply(self, table: Array) -> Array:
        corrected = blas.dsymv(1.0, self._correction, table.ravel())
        return self._scaling.precondition(table) + corrected.reshape(table.shape)

    def direction(self, gradient: Array, scaling: Jacobi) -> Array:
        return -self._apply(gradient)

    def learn(self, step: Array, gradient_change: Array, curvature: float) -> None:
        image = self._apply(gradient_change)
        other = (1 + np.vdot(gradient_change, image) / curvature) / 2 * step - image
        blas.dsyr2(1 / curvature, step.ravel(), other.ravel(), a=self._correction, overwrite_a=True)
