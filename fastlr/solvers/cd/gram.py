"""The model's Hessian as a dense matrix: for small or ill-conditioned working sets."""

import numpy as np

from fastlr.linalg.active_set import Face, submatrix
from fastlr.objective.point import Point
from fastlr.runtime.jit import kernel
from fastlr.runtime.types import Array
from fastlr.solvers.cd.model import Coordinates, Model, update


class GramModel(Model):
    """Takes its Hessian from `known`, if given: a model that `covers` this working set."""

    _hessian: Array
    exact = True

    def __init__(self, point: Point, working_set: Array, known: "GramModel | None" = None) -> None:
        super().__init__(point, working_set)
        if known is None:
            self._hessian = _hessian_over(point, working_set)
        else:
            self._hessian = submatrix(known._hessian, np.searchsorted(known.positions, working_set))
        self.diagonal = self._hessian.diagonal().copy()
        self._gradient = self.coordinates.initial_gradient.copy()

    def covers(self, working_set: Array) -> bool:
        places = np.searchsorted(self.positions, working_set)
        return np.array_equal(np.append(self.positions, -1)[places], working_set)

    def sweep(self, order: Array) -> float:
        return sweep_gram(self.coordinates, order, self._hessian, self._gradient)

    def gradient(self) -> Array:
        return self._gradient.copy()

    def descend_on_support(self, gradient: Array, accuracy: float) -> None:
        face = Face(self._hessian, self.penalty, self.x)
        face.descend(self._hessian, self.penalty, self.x, self._gradient)
        self._gradient = self.coordinates.initial_gradient + self._hessian @ (self.x - self.origin)


def _hessian_over(point: Point, positions: Array) -> Array:
    """Return the loss's Hessian over these positions in the flattened table."""
    size, width = point.problem.shape
    features, classes = np.divmod(positions, width)
    columns = np.unique(features[features < size - 1])
    hessian = point.hessian(columns)
    if len(positions) == len(hessian):
        return np.ascontiguousarray(hessian)
    return submatrix(hessian, np.searchsorted(columns, features) * width + classes)


@kernel
def sweep_gram(at: Coordinates, order: Array, hessian: Array, gradient: Array) -> float:
    """Update these coordinates in turn, and `gradient` with them. Return the gain."""
    total = 0.0
    for position in range(len(order)):
        k = order[position]
        change, gain = update(at, k, gradient[k], hessian[k, k])
        total += gain
        if change:
            for other in range(len(gradient)):
                gradient[other] += change * hessian[k, other]
    return total
