"""The model's Hessian as a dense matrix: for small or ill-conditioned working sets."""

import math

import numpy as np
from scipy.linalg import lapack

from fastlr.jit import Array, kernel
from fastlr.model.objective import Point
from fastlr.solvers.cd.model import Coordinates, Model, first_zero, update

# Shares of the diagonal to add, until rounding no longer spoils the factorisation. A singular
# support then gives a long step, which ends at a zero.
DAMPINGS = 2e-16, 1e-14, 1e-11  # for each coordinate


class GramModel(Model):
    """Takes its Hessian from `known`, if given: a model that `covers` this working set."""

    _hessian: Array

    def __init__(self, point: Point, working_set: Array, known: "GramModel | None" = None) -> None:
        super().__init__(point, working_set)
        if known is None:
            self._hessian = _hessian_over(point, working_set)
        else:
            self._hessian = _submatrix(
                known._hessian, np.searchsorted(known.positions, working_set)
            )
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
        """The active-set method: each coefficient that reaches zero leaves the factorisation."""
        face, slopes, signs = self.support(gradient)
        if not len(face):
            return
        for damping in DAMPINGS:
            matrix = _submatrix(self._hessian, face)
            matrix.flat[:: len(face) + 1] += (
                self.penalty.l2 + damping * len(face) * self.diagonal
            )[face]
            lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
            if not failed:
                break
        x, leaving = self.x[face], 0
        while leaving >= 0 and not failed:
            step = lapack.dpotrs(lower, -slopes, lower=True)[0]
            moved, leaving = first_zero(x, step, signs)
            if leaving >= 0:
                slopes *= 1 + x[leaving] / step[leaving]
                slopes[leaving] = signs[leaving] = 0
                _remove(lower.T, leaving)
            x = moved
        self.x[face] = x
        self._gradient = self.coordinates.initial_gradient + self._hessian @ (self.x - self.origin)


def _hessian_over(point: Point, positions: Array) -> Array:
    """Return the loss's Hessian over these positions in the flattened table."""
    size, width = point.problem.shape
    features, classes = np.divmod(positions, width)
    columns = np.unique(features[features < size - 1])
    hessian = point.hessian(columns)
    if len(positions) == len(hessian):
        return np.ascontiguousarray(hessian)
    return _submatrix(hessian, np.searchsorted(columns, features) * width + classes)


def _submatrix(matrix: Array, positions: Array) -> Array:
    out = np.empty((len(positions), len(positions)))
    _gather(np.ascontiguousarray(matrix), positions.astype(np.uint32), out)
    return out


@kernel
def _gather(matrix: Array, positions: Array, out: Array) -> None:
    for i in range(len(out)):
        row = matrix[positions[i]]
        for j in range(len(out)):
            out[i, j] = row[positions[j]]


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


@kernel
def _remove(upper: Array, k: int) -> None:
    """Update a Cholesky factor so that row and column k of its matrix become the identity's."""
    size = np.uint64(len(upper))
    for i in range(k + 1, len(upper)):  # rotate what row k holds into the rows below it
        radius = math.hypot(upper[i, i], upper[k, i])
        cosine, sine = upper[i, i] / radius, upper[k, i] / radius
        kept, spare = upper[i], upper[k]
        for j in range(np.uint64(i), size):
            kept[j], spare[j] = (
                cosine * kept[j] + sine * spare[j],
                cosine * spare[j] - sine * kept[j],
            )
    for i in range(len(upper)):
        upper[i, k] = upper[k, i] = 0.0
    upper[k, k] = 1.0
