"""Newton's method for wide data, in the span of the rows.

With L2 on every feature or no penalty at all, the solution is a combination of the rows. So a
problem with the same inner products between its rows, and no more columns than rows, will do.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack, solve_triangular

from fastlr.convergence.driver import StopTest, drive
from fastlr.convergence.iterate import Iterate, Settings
from fastlr.matrix.layouts import dense_rows
from fastlr.matrix.products import multiply_transposed, row_products
from fastlr.objective.data import Data
from fastlr.objective.penalty import Penalty
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime import costs
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import Array
from fastlr.solvers.newton_cholesky import newton_cholesky

MAX_ITERATIONS = 200


def suits_row_space(problem: Problem) -> bool:
    uniform = problem.strongly_convex or not problem.penalty.l2.any()
    return problem.smooth and uniform and not problem.on_cluster


def row_space_cost(problem: Problem) -> float:
    """Return the cost of finding the smaller problem."""
    n, size = problem.n_rows, problem.shape[0]
    if n >= size or not suits_row_space(problem):
        return math.inf
    return costs.dense_gram_cost(size, n) + size * n + 2 * costs.cholesky_cost(n)


class RowSpace:
    """`problem` is the smaller one. Inner products lose digits, so its solution proves nothing."""

    def __init__(self, whole: Problem) -> None:
        self._X, l2 = whole.samples.X, whole.penalty.l2[:-1]
        self._scales = 1 / l2 if whole.strongly_convex else np.ones(len(l2))
        products = row_products(self._X, self._scales, whole.pool)
        products[whole.samples.weights == 0] = products[:, whole.samples.weights == 0] = 0
        if not 0 < products.trace() < math.inf:
            products = np.eye(len(products))  # Any basis will do for a start.
        lower, pivots, rank, _ = lapack.dpstrf(products.T, lower=True, overwrite_a=True)
        self._lower, self._basis = np.tril(lower[:, :rank]), pivots[:rank] - 1
        samples = whole.samples._replace(X=dense_rows(self._lower[np.argsort(pivots)]))
        ridge = np.append(np.full(rank, float(whole.strongly_convex)), 0)
        penalty = Penalty.unbounded(np.zeros(rank + 1), ridge)
        self.problem = replace(whole, penalty=penalty, data=Data.in_process(samples, Pool()))

    def lift(self, table: Array) -> Array:
        """Return the coefficients of the whole problem that give the same scores."""
        amounts = np.zeros((len(self._lower), table.shape[1]))
        triangle = self._lower[: len(self._basis)]
        amounts[self._basis] = solve_triangular(triangle, table[:-1], lower=True, trans=1)
        lifted = multiply_transposed(self._X, amounts)
        lifted[:-1] *= self._scales[:, None]
        lifted[-1] = table[-1]
        return lifted


def row_space(start: Point, settings: Settings) -> Iterator[Iterate]:
    """Yield one point."""
    space = RowSpace(start.problem)
    null = Point(space.problem, space.problem.null_model())
    outcome = drive(newton_cholesky(null, settings), null, StopTest(settings), MAX_ITERATIONS)
    point = Point(start.problem, space.lift(outcome.point.table))
    yield Iterate(point, separated=outcome.status == "separated")
