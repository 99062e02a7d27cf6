"""The support solved as accurately as by QR: for columns on which a Gram matrix loses every digit."""

import numpy as np

from fastlr.linalg.cg import Operator
from fastlr.linalg.cholesky import HessianFactor
from fastlr.runtime.types import Array
from fastlr.solvers.cd.matrix_free import MatrixFreeSubproblem
from fastlr.solvers.cd.subproblem import first_breakpoint


class QrSubproblem(MatrixFreeSubproblem):
    route = "cd/qr"
    exact = True

    def descend_on_support(self, gradient: Array, accuracy: float) -> None:
        """Go towards the minimum, and again without each coefficient that meets a breakpoint."""
        for _ in self.x:
            support, slopes = self.support(self._gradient)
            step = -self._inverse(support.indices)(slopes)
            target, blocked = first_breakpoint(self.x[support.indices], step, support)
            moved = self.x.copy()
            moved[support.indices] = target
            self._gradient = self._gradient + self._apply(
                self.point.hessian_product, moved - self.x
            )
            self.x[:] = moved
            if blocked < 0:
                break
        self._momentum = 0

    def _inverse(self, indices: Array) -> Operator:
        active = np.zeros(self.point.table.shape, bool)
        active.ravel()[self.positions[indices]] = True
        rows = np.append(active[:-1].any(axis=1), True)
        factor = HessianFactor.on_part(self.point, active, with_l2=True)

        def solve(right: Array) -> Array:
            table = np.zeros(active[rows].shape)
            table[active[rows]] = right
            return factor.solve(table)[active[rows]]

        return solve
