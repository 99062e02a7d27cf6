"""Truncated Newton: the model is minimised by preconditioned conjugate gradients."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from fastlr.jit import Array
from fastlr.model.objective import Point
from fastlr.solvers.iterate import Iterate, Settings
from fastlr.solvers.linear import conjugate_gradient
from fastlr.solvers.newton import Step, newton
from fastlr.solvers.scaling import Scaling
from fastlr.solvers.stopping import EPSILON

MAX_PRODUCTS = 2000  # for one model


def newton_cg(start: Point, settings: Settings) -> Iterator[Iterate]:
    return newton(start, partial(_minimise_model, tol=settings.tol))


def _minimise_model(point: Point, moved: float, tol: float) -> Step:
    problem = point.problem
    ridge = problem.penalty.l2[:, None]
    scaling = Scaling(point)
    least = np.maximum(problem.penalty.l2, EPSILON * point.moments[1])
    least[-1] = point.moments[1][-1] / 2
    gap_weights = np.divide(0.5, least, out=np.zeros_like(least), where=least > 0)

    def product(direction: Array) -> Array:
        return point.hessian_product(direction) + ridge * direction

    def gap(residual: Array) -> float:
        return float(np.sum(gap_weights @ np.square(scaling.centre(residual))))

    residual = -point.gradient
    direction, decrease, slack = np.zeros_like(residual), 0.0, gap(residual)
    steps = conjugate_gradient(product, scaling.precondition, residual)
    for count, (direction, gain, _) in enumerate(islice(steps, MAX_PRODUCTS), 1):  # noqa: B007
        decrease += gain
        slack = gap(residual)
        goal = tol * max(point.value - decrease, 0.0) + problem.rounding
        if slack <= goal / 2:
            break
        share = 0.0 if problem.quadratic else min(0.2, (decrease / point.value) ** 0.5)
        if decrease > goal / 10 and count * gain <= share * decrease:
            break
    return Step(direction, decrease, slack, slack)
