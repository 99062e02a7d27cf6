"""The model's Hessian as products with the rows, wherever they are: for a cluster.

Each product is a round, so all coordinates move at once: by accelerated proximal gradient steps
while the signs change, and by conjugate gradients when they have settled.
"""

from collections.abc import Callable

import numpy as np

from fastlr.linalg.cg import Operator
from fastlr.linalg.preconditioners import Jacobi
from fastlr.objective.point import Point
from fastlr.runtime.types import TINY, Array
from fastlr.solvers.cd.subproblem import IterativeSubproblem

STEPS_IN_SWEEP = 6  # So many gradient steps gain about as much as a sweep.
GROWTH, SAFETY = 1.2, 0.9  # The step may grow by the first, to this share of the longest stable.


class MatrixFreeSubproblem(IterativeSubproblem):
    """The intercept follows every other coordinate, as if the columns were centred."""

    route = "cd/matrix-free"

    def __init__(self, point: Point, working_set: Array) -> None:
        super().__init__(point, working_set)
        self._moments = point.moments
        self.diagonal = point.moments.diagonal[self.features]
        self._inverses = Jacobi(point).inverses[self.features]
        self._gradient = self.initial_gradient.copy()
        self._length, self._momentum = 0.5, 0
        self._last = self.x.copy(), self._gradient

    def sweep(self, order: Array) -> float:
        before = self.x.copy(), self._gradient
        for _ in range(STEPS_IN_SWEEP):
            self._step()
        return max(self.decrease(*before, self.x, self._gradient), 0.0)

    def gradient(self) -> Array:
        return self._gradient.copy()

    def operators(self, indices: Array, ridge: Array) -> tuple[Operator, Operator]:
        def product(direction: Array) -> Array:
            return self._apply(self.point.hessian_product, direction, indices)

        def precondition(residual: Array) -> Array:
            centred = self._apply(self._moments.centre, residual, indices)
            return self._apply(self._moments.uncentre, self._inverses[indices] * centred, indices)

        return product, precondition

    def try_move(self, indices: Array, target: Array, slopes: Array) -> bool:
        x, self._momentum = self.x.copy(), 0
        x[indices] = target
        return self._accept(x, self._gradient + self._apply(self.point.hessian_product, x - self.x))

    def _step(self) -> None:
        """The gradient is linear in x, so that at Nesterov's extrapolation costs no product."""
        share = self._momentum / (self._momentum + 3)
        ahead = self.x + share * (self.x - self._last[0])
        gradient = self._gradient + share * (self._gradient - self._last[1])
        steps = self._length * self._inverses
        target = ahead - steps * self._apply(self._moments.centre, gradient)
        change = self.penalty.proximal(target[:, None], steps[:, None])[:, 0] - ahead
        move = self._apply(self._moments.uncentre, change)
        image = self._apply(self.point.hessian_product, move)
        distance = change**2 @ np.divide(1, steps, out=np.zeros_like(steps), where=steps > 0)
        curvature = max(float(move @ image), TINY)
        self._length *= min(GROWTH, SAFETY * max(float(distance), TINY) / curvature)
        self._momentum = self._momentum + 1 if self._accept(ahead + move, gradient + image) else 0

    def _accept(self, x: Array, gradient: Array) -> bool:
        """Go to x, where the loss's model has this gradient, if that is no worse."""
        if self.decrease(self.x, self._gradient, x, gradient) < 0:
            return False
        self._last = self.x.copy(), self._gradient
        self.x[:], self._gradient = x, gradient
        return True

    def _apply(
        self, function: Callable[[Array], Array], values: Array, at: Array | slice = slice(None)
    ) -> Array:
        """Apply a function of the whole table to values `at` some of the working set."""
        table = np.zeros(self.point.table.shape)
        table.ravel()[self.positions[at]] = values
        return function(table).ravel()[self.positions[at]]
