"""The model's Hessian as columns, with the block of the rarest ones factored: for weak penalties.

A weak penalty leaves curvature in few rows. Rare columns that share those rows are then nearly
dependent, and each such group would cost conjugate gradients a hundred passes to find.
"""

import numpy as np

from fastlr.linalg.cg import Operator
from fastlr.linalg.sparse_block import SparseBlock
from fastlr.objective.penalty import Support
from fastlr.runtime import costs
from fastlr.runtime.types import Array
from fastlr.solvers.cd.breakpoints import minimise_on_support
from fastlr.solvers.cd.columns import ColumnSubproblem

LEAST_PASSES = 30  # A quicker subproblem has no such groups.
LEAST_COST = 5e7  # SciPy's calls cost a fifth of this, however small the block.
ROW_LENGTH = 2  # The block has so many entries for each row with curvature. More would fill it in.
# Even if this share of the block fills in, it may cost only so many passes to factor.
DENSE_SHARE, FACTOR_PASSES = 1 / 3, 10


def rare_block_pays(last: ColumnSubproblem) -> bool:
    """Whether the last subproblem was slow, with more coefficients than rows to determine them."""
    slow = last.passes >= LEAST_PASSES and last.passes * last.columns.cost >= LEAST_COST
    in_use = int(np.count_nonzero(last.x))
    return slow and not last.columns.is_dense and in_use > last.effective_rows()


class RareBlockSubproblem(ColumnSubproblem):
    route = "cd/rare-block"

    def descend_on_support(self, gradient: Array, accuracy: float) -> None:
        """Minimise over the block first, since its long steps end at many breakpoints."""
        support, slopes = self.support(gradient)
        if len(rare := self._rarest(support.indices)):
            own = Support(*(part[rare] for part in support))
            block = self._factor(own.indices, self.penalty.l2[own.indices])
            target = minimise_on_support(block.solve, self.x[own.indices], slopes[rare], own)
            if self.try_move(own.indices, target, slopes[rare]):
                gradient = self.gradient()
        super().descend_on_support(gradient, accuracy)

    def _preconditioner(self, indices: Array, ridge: Array) -> Operator:
        rare = self._rarest(indices)
        if not len(rare):
            return super()._preconditioner(indices, ridge)
        common = np.delete(np.arange(len(indices)), rare)
        block = self._factor(indices[rare], ridge[rare])
        solve_common = super()._preconditioner(indices[common], ridge[common])

        def precondition(residual: Array) -> Array:
            solution = np.empty_like(residual)
            solution[rare] = block.solve(residual[rare])
            solution[common] = solve_common(residual[common])
            return solution

        return precondition

    def _rarest(self, indices: Array) -> Array:
        """Return the places in `indices` of the block's columns."""
        if self.columns.is_dense:
            return indices[:0]
        counts = self.columns.counts[indices]
        order = np.argsort(counts, kind="stable")
        sparse = np.cumsum(counts[order]) <= ROW_LENGTH * self.effective_rows()
        work = costs.cholesky_work(DENSE_SHARE * np.arange(len(order)))
        return np.sort(order[sparse & (work <= FACTOR_PASSES * self.columns.cost)])

    def _factor(self, indices: Array, ridge: Array) -> SparseBlock:
        return SparseBlock(self.columns.take(indices), self._rows.curvatures, ridge)
