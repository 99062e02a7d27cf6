"""The model's Hessian as products with the rows, wherever they are: for a cluster.

Each product is a round, so all coordinates move at once: by accelerated proximal gradient steps
while the signs change, and by conjugate gradients when they have settled.
"""

import numpy as np

from fastlr.linalg.cholesky import conjugate_gradient
from fastlr.linalg.preconditioners import Scaling
from fastlr.objective.point import Point
from fastlr.runtime.types import Array
from fastlr.solvers.cd.gram import GramModel
from fastlr.solvers.cd.model import Model, targets_on_face

MAX_GRAM_SIDE = 2000  # each block sends a Gram matrix, which then takes as long as many rounds
STEPS_IN_SWEEP = 6


def cluster_model(point: Point, working_set: Array) -> Model:
    """A Gram matrix takes one round, so it is used for as long as it is small."""
    width = point.problem.shape[1]
    small = len(np.unique(working_set // width)) * width <= MAX_GRAM_SIDE
    return (GramModel if small else ProductModel)(point, working_set)


class ProductModel(Model):
    """The intercept follows every other coordinate, as if the columns were centred."""

    def __init__(self, point: Point, working_set: Array) -> None:
        super().__init__(point, working_set)
        self._scaling = Scaling(point)
        means, spreads = point.moments
        self.diagonal = (spreads + means**2 * spreads[-1])[self.features]
        self._inverses = self._scaling.inverses[self.features]
        self._gradient = self.coordinates.initial_gradient.copy()
        self._length, self._momentum = 0.5, 0
        self._last = self.x.copy(), self._gradient

    def sweep(self, order: Array) -> float:
        before = self.decrease(self._gradient)
        for _ in range(STEPS_IN_SWEEP):
            self._step()
        return max(self.decrease(self._gradient) - before, 0.0)

    def gradient(self) -> Array:
        return self._gradient.copy()

    def _step(self) -> None:
        """The gradient is linear in x, so that at the extrapolated point costs no product."""
        push = self._momentum / (self._momentum + 3)
        ahead = self.x + push * (self.x - self._last[0])
        gradient = self._gradient + push * (self._gradient - self._last[1])
        steps = self._length * self._inverses
        target = (ahead - steps * self._centre(gradient))[:, None]
        change = self.penalty.proximal(target, steps[:, None])[:, 0] - ahead
        move = self._uncentre(change)
        image = self._product(move)
        distance = change**2 @ np.divide(1, steps, out=np.zeros_like(steps), where=steps > 0)
        bend = move @ image / max(distance, 1e-300)
        self._length *= min(1.2, 0.9 / max(bend, 1e-300))
        self._momentum = self._momentum + 1 if self._accept(ahead + move, gradient + image) else 0

    def descend_on_support(self, gradient: Array, accuracy: float) -> None:
        face, slopes, signs = self.support(gradient)
        x, ridge = self.x[face], (self.penalty.l2 + 1e-12 * self.diagonal)[face]

        def spread(values: Array) -> Array:
            whole = np.zeros(len(self.x))
            whole[face] = values
            return whole

        def product(direction: Array) -> Array:
            return self._product(spread(direction))[face] + ridge * direction

        def precondition(residual: Array) -> Array:
            centred = self._centre(spread(residual))[face]
            return self._uncentre(self._inverses * spread(centred))[face]

        steps = conjugate_gradient(product, precondition, -slopes)
        self._momentum = 0
        for target in targets_on_face(steps, x, signs, self.diagonal[face], accuracy):
            move = spread(target - x)
            if self._accept(self.x + move, self._gradient + self._product(move)):
                return

    def _accept(self, x: Array, gradient: Array) -> bool:
        """Go to x, where the loss's model has this gradient, if that is no worse."""
        l1, _, l2 = self.penalty
        slopes = self._gradient + gradient + l2 * (x + self.x)
        if (x - self.x) @ slopes / 2 + l1 @ (np.abs(x) - np.abs(self.x)) > 0:
            return False
        self._last = self.x.copy(), self._gradient
        self.x[:], self._gradient = x, gradient
        return True

    def _table(self, values: Array) -> Array:
        table = np.zeros(self.point.table.shape)
        table[self.features, self.classes] = values
        return table

    def _product(self, direction: Array) -> Array:
        return self.point.hessian_product(self._table(direction))[self.features, self.classes]

    def _centre(self, gradient: Array) -> Array:
        return self._scaling.centre(self._table(gradient))[self.features, self.classes]

    def _uncentre(self, step: Array) -> Array:
        return self._scaling.uncentre(self._table(step))[self.features, self.classes]
