"""Newton's method for wide data, in the span of the rows.

With L2 on every feature or no penalty at all, the solution is a combination of the rows. So a
problem with the same inner products between its rows, and no more columns than rows, will do.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack, solve_triangular

from fastlr.convergence.driver import StopTest, drive
from fastlr.convergence.iterate import Iterate, Settings
from fastlr.matrix.layouts import dense_rows
from fastlr.matrix.products import multiply_transposed, row_products
from fastlr.objective.penalty import Penalty
from fastlr.objective.point import Point
from fastlr.runtime.threads import Pool
from fastlr.solvers.newton_cholesky import newton_cholesky


def row_space(start: Point, settings: Settings) -> Iterator[Iterate]:
    """Yield one point. Inner products lose digits, so it is for another solver to vouch for it."""
    problem = start.problem
    X, l2 = problem.samples.X, problem.penalty.l2[:-1]
    scales = 1 / l2 if problem.strongly_convex else np.ones(len(l2))
    products = row_products(X, scales, problem.pool)
    lower, pivots, rank, _ = lapack.dpstrf(products.T, lower=True, overwrite_a=True)
    if not rank:
        return
    lower, basis = np.tril(lower[:, :rank]), pivots[:rank] - 1
    samples = problem.samples._replace(X=dense_rows(lower[np.argsort(pivots)]))
    zeros, ridge = np.zeros(rank + 1), np.append(np.full(rank, float(problem.strongly_convex)), 0)
    small = replace(
        problem, penalty=Penalty(zeros, zeros, ridge), shards=samples.split(Pool()), local=samples
    )
    null = Point(small, small.null_model())
    outcome = drive(newton_cholesky(null, settings), null, StopTest(settings, None), 200)

    amounts = np.zeros((len(samples.y), problem.shape[1]))
    amounts[basis] = solve_triangular(lower[:rank], outcome.point.table[:-1], lower=True, trans=1)
    table = multiply_transposed(X, amounts)
    table[:-1] *= scales[:, None]
    table[-1] = outcome.point.table[-1]
    yield Iterate(Point(problem, table), separated=outcome.status == "separated")
