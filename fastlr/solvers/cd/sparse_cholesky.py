"""The support solved exactly, by a sparse factorisation: for one-hot data.

Under a weak penalty such a support is all but singular, and conjugate gradients crawl.
"""

import numpy as np

from fastlr.linalg.sparse_cholesky import SparseCholesky
from fastlr.objective.penalty import Support
from fastlr.runtime.types import Array
from fastlr.solvers.cd.columns import ColumnSubproblem
from fastlr.solvers.cd.subproblem import first_breakpoint

MAX_FIXED = 200  # With more coefficients held at breakpoints, a new factorisation is cheaper.


class SparseCholeskySubproblem(ColumnSubproblem):
    route = "cd/sparse-cholesky"
    exact = True
    failed = False  # whether a support proved to have too much fill

    def descend_on_support(self, gradient: Array, accuracy: float) -> None:
        support, slopes = self.support(gradient)
        indices = support.indices
        features, factor = indices[~self.is_intercept[indices]], None
        if len(features) and not self.failed:
            X, [curvatures] = self._columns.take(features).by_rows(), self._rows.curvatures
            ridge = np.append(self.penalty.l2[features], 0)
            factor = SparseCholesky.attempt(X, curvatures, ridge, len(features) < len(indices))
        self.failed = factor is None
        if factor is not None:
            target = _minimise(factor, len(features) + 1, self.x[indices], slopes, support)
            if self.try_move(indices, target, slopes):
                return
        super().descend_on_support(gradient, accuracy)


def _minimise(
    factor: SparseCholesky, size: int, x: Array, slopes: Array, support: Support
) -> Array:
    """A coefficient that reaches a breakpoint is held there by a rank-one change of the inverse."""

    def solve(right: Array) -> Array:
        return factor.solve(np.append(right, np.zeros(size - len(x))))[: len(x)]

    goal, corrections = x - solve(slopes), np.empty((MAX_FIXED, len(x)))
    fixed: list[int] = []
    for count in range(MAX_FIXED):
        x, k = first_breakpoint(x, goal - x, support)
        if k < 0:
            break
        response = solve(np.arange(len(x)) == k) - corrections[:count, k] @ corrections[:count]
        if not response[k] > 0:
            break
        corrections[count] = response / np.sqrt(response[k])
        goal -= (goal[k] - x[k]) / response[k] * response
        fixed.append(k)
        goal[fixed] = x[fixed]
    return x
