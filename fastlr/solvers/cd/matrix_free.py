"""The model's Hessian as products with the rows, wherever they are: for a cluster.

Each product is a round, so all coordinates move at once: by accelerated proximal gradient steps
while the signs change, and by conjugate gradients when they have settled.
"""

from collections.abc import Callable

import numpy as np

from fastlr.linalg.cg import Operator
from fastlr.linalg.preconditioners import Jacobi
from fastlr.objective.point import Point
from fastlr.runtime.types import Array
from fastlr.solvers.cd.accelerated import AcceleratedSubproblem, Trial


class MatrixFreeSubproblem(AcceleratedSubproblem):
    """The intercept follows every other coordinate, as if the columns were centred."""

    route = "cd/matrix-free"
    steps_in_sweep, first_length = 6, 0.5  # Six steps gain about as much as a sweep.

    def __init__(self, point: Point, working_set: Array) -> None:
        super().__init__(point, working_set)
        self._moments = point.moments
        self.diagonal = point.moments.diagonal[self.features]
        self._inverses = Jacobi(point).inverses[self.features]

    def operators(self, indices: Array, ridge: Array) -> tuple[Operator, Operator]:
        def product(direction: Array) -> Array:
            return self._apply(self.point.hessian_product, direction, indices)

        def precondition(residual: Array) -> Array:
            centred = self._apply(self._moments.centre, residual, indices)
            return self._apply(self._moments.uncentre, self._inverses[indices] * centred, indices)

        return product, precondition

    def moved_to(self, x: Array) -> tuple[Array, Array]:
        return x, self._gradient + self._apply(self.point.hessian_product, x - self.x)

    def proximal_step(self, x: Array, gradient: Array, length: float) -> Trial:
        steps = length * self._inverses
        slopes = self._apply(self._moments.centre, gradient)
        # With no curvature there is no step, and a penalty that outweighs the slope wins outright.
        outweighed = (steps == 0) & (np.abs(slopes) < self.penalty.l1)
        target = np.where(outweighed, 0.0, x - steps * slopes)
        change = self.penalty.proximal(target[:, None], steps[:, None])[:, 0] - x
        move = self._apply(self._moments.uncentre, change)
        image = self._apply(self.point.hessian_product, move)
        distance = change**2 @ np.divide(1, steps, out=np.zeros_like(steps), where=steps > 0)
        return Trial(x + move, gradient + image, float(distance), float(move @ image))

    def _apply(
        self, function: Callable[[Array], Array], values: Array, at: Array | slice = slice(None)
    ) -> Array:
        """Apply a function of the whole table to values `at` some of the working set."""
        table = np.zeros(self.point.table.shape)
        table.ravel()[self.positions[at]] = values
        return function(table).ravel()[self.positions[at]]
