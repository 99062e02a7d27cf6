"""The support solved exactly, by a sparse factorisation: for one-hot data.

Under a weak penalty such a support is all but singular, and conjugate gradients crawl.
"""

import numpy as np

from fastlr.linalg.sparse_cholesky import SparseCholesky
from fastlr.runtime.types import Array
from fastlr.solvers.cd.breakpoints import minimise_on_support
from fastlr.solvers.cd.columns import ColumnSubproblem


class SparseCholeskySubproblem(ColumnSubproblem):
    route = "cd/sparse-cholesky"
    exact = True
    failed = False  # whether a support proved to have too much fill

    def descend_on_support(self, gradient: Array, accuracy: float) -> None:
        support, slopes = self.support(gradient)
        indices = support.indices
        features, factor = indices[~self.is_intercept[indices]], None
        if len(features) and not self.failed:
            X, [curvatures] = self.columns.take(features).by_rows(), self._rows.curvatures
            ridge = np.append(self.penalty.l2[features], 0)
            factor = SparseCholesky.attempt(X, curvatures, ridge, len(features) < len(indices))
        self.failed = factor is None
        if factor is not None:
            no_intercept = np.zeros(len(features) + 1 - len(indices))

            def solve(right: Array) -> Array:
                return factor.solve(np.append(right, no_intercept))[: len(indices)]

            target = minimise_on_support(solve, self.x[indices], slopes, support)
            if self.try_move(indices, target, slopes):
                return
        super().descend_on_support(gradient, accuracy)
