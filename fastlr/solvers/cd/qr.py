"""The support solved as accurately as by QR: for when a Gram matrix loses every digit."""

import numpy as np

from fastlr.linalg.cholesky import HessianFactor
from fastlr.objective.penalty import Support
from fastlr.runtime.types import Array
from fastlr.solvers.cd.breakpoints import first_breakpoint
from fastlr.solvers.cd.matrix_free import MatrixFreeSubproblem

ROUNDING = 1e-6  # A smaller share of the slopes in the null space may be its own error.


class QrSubproblem(MatrixFreeSubproblem):
    route = "cd/qr"
    exact = True

    def descend_on_support(self, gradient: Array, accuracy: float) -> None:
        """Go towards the minimum, and again without each coefficient that meets a breakpoint."""
        self._momentum = 0
        for _ in self.x:
            support, slopes = self.support(self._gradient)
            target, blocked = self._step_on(support, slopes)
            move = np.zeros(len(self.x))
            move[support.indices] = target - self.x[support.indices]
            self._gradient = self._gradient + self._apply(self.point.hessian_product, move)
            self.x[support.indices] = target
            if blocked < 0:
                break

    def _step_on(self, support: Support, slopes: Array) -> tuple[Array, int]:
        active = np.zeros(self.point.table.shape, bool)
        active.ravel()[self.positions[support.indices]] = True
        factor = HessianFactor.on_part(self.point, active, with_l2=True)
        active = active[np.append(active[:-1].any(axis=1), True)].ravel()
        x, flat = self.x[support.indices], factor.null_space[active]
        # Where the loss is flat, the L1 part falls all the way to a breakpoint.
        flat = np.linalg.qr(flat)[0]
        l1_slopes = self.penalty.l1[support.indices] * support.signs
        step = -flat @ (flat.T @ l1_slopes)
        if factor.resolved and np.linalg.norm(step) > ROUNDING * np.linalg.norm(l1_slopes):
            step *= 2 * (l1_slopes @ x) / (step @ step)
            return first_breakpoint(x, step, support)
        right = np.zeros(len(active))
        right[active] = slopes
        return first_breakpoint(x, -factor.solve(right)[active], support)
