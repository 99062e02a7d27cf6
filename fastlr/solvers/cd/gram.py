"""The model's Hessian as a dense matrix: for small or ill-conditioned working sets."""

import numpy as np

from fastlr.linalg.active_set import ActiveSet
from fastlr.matrix.square import submatrix
from fastlr.objective.penalty import Penalty
from fastlr.objective.point import Point
from fastlr.runtime.jit import kernel
from fastlr.runtime.types import Array
from fastlr.solvers.cd.subproblem import Subproblem, update


class GramSubproblem(Subproblem):
    route = "cd/gram"
    exact = True

    def __init__(self, point: Point, working_set: Array) -> None:
        super().__init__(point, working_set)
        columns = np.unique(self.features[~self.is_intercept])
        hessian = point.hessian(columns)
        if len(working_set) < len(hessian):
            width = point.problem.shape[1]
            places = np.searchsorted(columns, self.features) * width + self.classes
            hessian = submatrix(hessian, places)
        self._hessian = np.ascontiguousarray(hessian)
        self.diagonal = hessian.diagonal().copy()
        self._gradient = self.initial_gradient.copy()

    def sweep(self, order: Array) -> float:
        return sweep_gram(self.penalty, self.x, order, self._hessian, self._gradient)

    def gradient(self) -> Array:
        return self._gradient.copy()

    def descend_on_support(self, gradient: Array, accuracy: float) -> None:
        active = ActiveSet(self._hessian, self.penalty, self.x)
        active.descend(self._hessian, self.penalty, self.x, self._gradient)
        self._gradient = self.initial_gradient + self._hessian @ (self.x - self.origin)


@kernel
def sweep_gram(penalty: Penalty, x: Array, order: Array, hessian: Array, gradient: Array) -> float:
    """Update these coordinates in turn, and `gradient` with them. Return the gain."""
    total = 0.0
    for position in range(len(order)):
        k = order[position]
        change, gain = update(penalty, x, k, gradient[k], hessian[k, k])
        total += gain
        if change:
            for other in range(len(gradient)):
                gradient[other] += change * hessian[k, other]
    return total
