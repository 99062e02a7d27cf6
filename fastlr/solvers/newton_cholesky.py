"""Newton's method, or IRLS, on a factored Hessian. For the squared loss it is the direct solution.

Among equally good solutions it finds the one whose coefficients have the least norm.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fastlr.convergence.iterate import Iterate, Settings
from fastlr.linalg.cholesky import Factor
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime.types import Array
from fastlr.solvers.newton import Move, Step, newton

# If no row's log-odds have moved by more than this, the Hessian is within that share of itself.
MAX_DRIFT = 0.2
CHEAP_GRAM = 4e6  # entries of a pass: about two milliseconds


def newton_cholesky(start: Point, settings: Settings) -> Iterator[Iterate]:
    return newton(start, _FactoredModel().minimise)


class _FactoredModel:
    _factor: Factor
    _drift = 0.0

    def minimise(self, point: Point, last: Move) -> Step:
        self._drift += last.reach
        if self._drift > MAX_DRIFT:
            self._factor, self._drift = factor_hessian(point), 0.0
        direction = -self._factor.solve(point.gradient)
        decrease = max(-float(np.vdot(point.gradient, direction)) / 2, 0.0)
        if self._factor.null_space.size and point.problem.has_free_features:
            direction -= _null_part(self._factor.null_space, point.table + direction)
        if not point.problem.intercept:
            direction[-1] = 0
        slack = 2 * self._drift * decrease
        return Step(
            direction, decrease, slack, slack * self._drift, _worth_polishing(point.problem)
        )


def _worth_polishing(problem: Problem) -> bool:
    """Unpenalised coefficients are read digit by digit; the others only get what is nearly free."""
    return problem.has_free_features or problem.quadratic or problem.gram_cost < CHEAP_GRAM


def factor_hessian(point: Point) -> Factor:
    """Factor the Hessian of the loss and the L2 penalty, over the flattened table."""
    problem = point.problem
    size, width = problem.shape
    hessian = point.hessian()
    if not problem.intercept:
        hessian[-width:] = hessian[:, -width:] = 0
    # Softmax ignores a shift of all classes. Curvature in that direction keeps them centred.
    centring = np.zeros(size)
    if width > 1:
        centring = hessian.diagonal().reshape(size, width).mean(axis=1) / width
        blocks = hessian.reshape(size, width, size, width)
        blocks[range(size), :, range(size), :] += centring[:, None, None]
    hessian.flat[:: len(hessian) + 1] += np.repeat(problem.penalty.l2, width)
    return Factor(hessian, partial(_product, point, centring))


def _product(point: Point, centring: Array, vectors: Array) -> Array:
    ridge = point.problem.penalty.l2[:, None]
    if point.problem.shape[1] == 1:
        return point.hessian_product(np.ascontiguousarray(vectors)) + ridge * vectors
    tables = (np.ascontiguousarray(vector.reshape(point.problem.shape)) for vector in vectors.T)
    images = [
        point.hessian_product(table) + ridge * table + (centring * table.sum(axis=1))[:, None]
        for table in tables
    ]
    return np.stack(images, axis=-1).reshape(vectors.shape)


def _null_part(null_space: Array, table: Array) -> Array:
    """Return the change within the null space that best imitates the table's coefficients."""
    coefficients = slice(0, table[:-1].size)
    amounts = np.linalg.lstsq(null_space[coefficients], table.ravel()[coefficients])[0]
    return (null_space @ amounts).reshape(table.shape)
