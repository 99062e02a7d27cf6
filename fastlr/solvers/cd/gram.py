"""The model's Hessian as a dense matrix: for small working sets, whatever the number of rows."""

import numpy as np
from scipy.linalg import lapack

from fastlr.jit import Array, kernel
from fastlr.model.objective import Point
from fastlr.solvers.cd.model import Coordinates, Model, update

DAMPING = 1e-12  # of the diagonal; a singular face then gives a long step that stops at a zero


class GramModel(Model):
    def __init__(self, point: Point, working_set: Array) -> None:
        super().__init__(point, working_set)
        size, width = point.problem.shape
        columns = np.unique(self.features[self.features < size - 1])
        positions = np.searchsorted(columns, self.features) * width + self.classes
        self._hessian = point.hessian(columns)[np.ix_(positions, positions)]
        self.diagonal[:] = self._hessian.diagonal()
        self._gradient = self.coordinates.initial_gradient.copy()

    def sweep(self, order: Array) -> float:
        return _sweep(self.coordinates, order, self._hessian, self._gradient)

    def gradient(self) -> Array:
        return self._gradient.copy()

    def move(self, x: Array) -> None:
        self.x[:] = x
        self._gradient = self.coordinates.initial_gradient + self._hessian @ (x - self.origin)

    def solve_face(self, face: Array, slopes: Array, accuracy: float) -> Array:
        matrix = self._hessian[np.ix_(face, face)]
        matrix.flat[:: len(face) + 1] += (self.penalty.l2 + DAMPING * self.diagonal)[face]
        _, step, failed = lapack.dposv(matrix.T, -slopes, overwrite_a=True)
        return np.zeros(len(face)) if failed else step

    def sweeps_per_solve(self) -> float:
        return 4 + len(self.x) / 50


@kernel
def _sweep(at: Coordinates, order: Array, hessian: Array, gradient: Array) -> float:
    total = 0.0
    for position in range(len(order)):
        k = order[position]
        change, gain = update(at, k, gradient[k], 1.0)
        total += gain
        if change:
            for other in range(len(gradient)):
                gradient[other] += change * hessian[k, other]
    return total
