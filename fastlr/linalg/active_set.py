"""The active-set method on a dense Hessian, with a Cholesky factor that follows the support.

With the signs fixed the model is a plain quadratic, so one solve finds its minimum. A coordinate
that reaches zero on the way leaves the factor, and one that its penalty cannot hold joins it.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastlr.objective.penalty import Penalty
from fastlr.runtime.jit import STINT_ENTRIES, inline, kernel
from fastlr.runtime.types import Array

# Shares of the diagonal to add, until rounding no longer spoils the factorisation. A singular
# support then gives a long step, which ends at a zero.
DAMPINGS = 2e-16, 1e-14, 1e-11  # for each coordinate
LEAST_PIVOT = 1e-14  # of a newcomer, as a share of its diagonal
MAX_SOLVES = 5  # for each coordinate; only rounding makes the method go in circles
SLACK = 1 + 1e-10  # so that rounding does not let in the twin of a member


class _Members(NamedTuple):
    """One entry for each row of the factor, and room for more."""

    upper: Array
    coordinates: Array
    signs: Array  # zero for one that may cross zero
    slopes: Array
    step: Array


class Face:
    """The coordinates of `x` that are free to move. `hessian` may have spare rows and columns."""

    def __init__(self, hessian: Array, penalty: Penalty, x: Array) -> None:
        diagonal = hessian.diagonal()[: len(x)]
        face, signs = penalty.support(x, diagonal)
        self._size, self._failed = len(face), False
        lower = np.empty((0, 0))
        for damping in DAMPINGS if len(face) else ():
            matrix = submatrix(hessian, face)
            matrix.flat[:: len(face) + 1] += (penalty.l2 + damping * len(face) * diagonal)[face]
            lower, self._failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
            if not self._failed:
                break
        self._members = _Members(lower.T, face, signs, *np.empty((2, len(face))))

    def descend(self, hessian: Array, penalty: Penalty, x: Array, gradient: Array) -> None:
        """Move `x` to the minimum, and the loss's `gradient` with it, if there is a factor."""
        if self._failed:
            return
        if len(self._members.upper) < len(x):
            self._members = _Members(*(enlarged(part, len(hessian)) for part in self._members))
        state = hessian, *penalty, x, gradient, np.empty(len(x)), np.empty(len(x), bool)
        stint = 1 + 10 * STINT_ENTRIES // max(len(x), 1) ** 2
        solves = MAX_SOLVES * (len(x) + 1)
        for _ in range(0, solves, stint):
            self._size, finished = _descend(self._members, self._size, min(stint, solves), *state)
            if finished:
                break


def enlarged(array: Array, side: int) -> Array:
    """Return a vector or a square matrix with room for more, which is left unset."""
    out = np.empty((side,) * array.ndim, array.dtype)
    out[tuple(map(slice, array.shape))] = array
    return out


def submatrix(matrix: Array, positions: Array) -> Array:
    out = np.empty((len(positions), len(positions)))
    _gather(np.ascontiguousarray(matrix), positions.astype(np.uint32), out)
    return out


@kernel
def _gather(matrix: Array, positions: Array, out: Array) -> None:
    for i in range(len(out)):
        row = matrix[positions[i]]
        for j in range(len(out)):
            out[i, j] = row[positions[j]]


@inline
def _dot(a: Array, b: Array, start: int, stop: int) -> float:
    total = 0.0
    for j in range(np.uint64(start), np.uint64(stop)):
        total += a[j] * b[j]
    return total


@inline
def _solve_lower(upper: Array, size: int, vector: Array) -> None:
    for i in range(size):
        row = upper[i]
        vector[i] = value = vector[i] / row[i]
        if value:
            for j in range(np.uint64(i + 1), np.uint64(size)):
                vector[j] -= value * row[j]


@inline
def _join(at: _Members, size: int, k: int, row: Array, diagonal: float) -> None:
    upper, column = at.upper, at.step
    for m in range(size):
        column[m] = row[at.coordinates[m]]
    _solve_lower(upper, size, column)
    for m in range(size):
        upper[m, size] = column[m]
    pivot = diagonal - _dot(column, column, 0, size)
    # A negative pivot is rounding noise, which a smaller one would magnify in later columns.
    upper[size, size] = math.sqrt(abs(pivot) + LEAST_PIVOT * diagonal)
    at.coordinates[size] = k


@inline
def _leave(at: _Members, size: int, m: int) -> None:
    """Delete column m of the factor, and rotate its rows back into a triangle."""
    upper, last = at.upper, np.uint64(size - 1)
    for i in range(size):
        row = upper[i]
        for j in range(np.uint64(max(m, i - 1)), last):
            row[j] = row[j + np.uint64(1)]
    for i in range(m, size - 1):
        at.coordinates[i], at.signs[i] = at.coordinates[i + 1], at.signs[i + 1]
        at.slopes[i] = at.slopes[i + 1]
        kept, spare = upper[i], upper[i + 1]
        radius = math.hypot(kept[i], spare[i])
        cosine, sine = kept[i] / radius, spare[i] / radius
        for j in range(np.uint64(i), last):
            kept[j], spare[j] = (
                cosine * kept[j] + sine * spare[j],
                cosine * spare[j] - sine * kept[j],
            )


@inline
def _step(at: _Members, size: int, x: Array) -> int:
    """Go towards the minimum until a coordinate reaches zero. Return how many members are left."""
    step, length = at.step, 1.0
    for m in range(size):
        step[m] = -at.slopes[m]
    _solve_lower(at.upper, size, step)
    for m in range(size - 1, -1, -1):
        step[m] = (step[m] - _dot(at.upper[m], step, m + 1, size)) / at.upper[m, m]
        if step[m] * at.signs[m] < 0:
            length = min(length, -x[at.coordinates[m]] / step[m])
    for m in range(size - 1, -1, -1):
        k = at.coordinates[m]
        if step[m] * at.signs[m] < 0 and -x[k] / step[m] <= length * SLACK:
            x[k] = 0.0
            _leave(at, size, m)
            size -= 1
        else:
            x[k] += length * step[m]
            at.slopes[m] *= 1 - length
    return size


@kernel
def _descend(
    at: _Members,
    size: int,
    solves: int,
    hessian: Array,
    l1: Array,
    l1_negative: Array,
    l2: Array,
    x: Array,
    gradient: Array,
    moves: Array,
    outside: Array,
) -> tuple[int, bool]:
    """Return the number of members, and whether so many `solves` were enough."""
    while solves:
        for k in range(len(x)):
            moves[k], outside[k] = x[k], True
        for m in range(size):
            k = at.coordinates[m]
            at.slopes[m] = gradient[k] + l2[k] * x[k] + l1[k] * at.signs[m]
        before = size + 1
        while size < before and solves:
            before, size, solves = size, _step(at, size, x), solves - 1
        solved = size == before
        for m in range(size):
            k = at.coordinates[m]
            gradient[k], outside[k] = at.slopes[m] - l2[k] * x[k] - l1[k] * at.signs[m], False
        for k in range(len(x)):
            moves[k] = x[k] - moves[k]
        for k in range(len(x)):
            if outside[k]:
                gradient[k] += _dot(hessian[k], moves, 0, len(x))
                pulled = -gradient[k] > SLACK * l1[k] or gradient[k] > SLACK * l1_negative[k]
                if solved and pulled and hessian[k, k] + l2[k] > 0:
                    _join(at, size, k, hessian[k], hessian[k, k] + l2[k])
                    at.signs[size] = -np.sign(gradient[k]) if l1_negative[k] else 0.0
                    size += 1
        if solved and size == before:
            return size, True
    return size, False
