"""The active-set method on a dense Hessian, with a Cholesky factor that follows the support.

Between the penalty's breakpoints the model is a plain quadratic, so one solve finds its minimum. A
coordinate that reaches a breakpoint on the way leaves the factor, and one that violates its KKT
condition joins it.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastlr.matrix.square import enlarged, submatrix
from fastlr.objective.penalty import Penalty, kkt_violation
from fastlr.runtime.jit import CHUNK_ENTRIES, inline, kernel
from fastlr.runtime.types import Array

# Shares of the diagonal to add for each coordinate, until rounding no longer spoils the
# factorisation. A singular support then gives a long step, which ends at a breakpoint.
DAMPINGS = 2e-16, 1e-14, 1e-11
LEAST_PIVOT = 1e-14  # of a column that joins, as a share of its diagonal
MAX_SOLVES = 5  # For each coordinate. Only rounding makes the method go in circles.
SLACK = 1e-10  # A smaller relative violation is rounding, as for the twin of an active column.


class _Active(NamedTuple):
    """One entry for each row of the factor, and room for more. See `Support`."""

    upper: Array
    indices: Array
    signs: Array
    low: Array
    high: Array
    slopes: Array
    step: Array


class ActiveSet:
    """The coordinates of `x` that can move. `hessian` may have spare rows and columns."""

    def __init__(self, hessian: Array, penalty: Penalty, x: Array) -> None:
        diagonal = hessian.diagonal()[: len(x)]
        support = penalty.support(x, diagonal)
        size = self._size = len(support.indices)
        lower, self._failed = np.empty((0, 0)), False
        for damping in DAMPINGS if size else ():
            matrix = submatrix(hessian, support.indices)
            matrix.flat[:: size + 1] += (penalty.l2 + damping * size * diagonal)[support.indices]
            lower, self._failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
            if not self._failed:
                break
        self._active = _Active(lower.T, *support, *np.empty((2, size)))

    def factor(self) -> tuple[Array, Array]:
        """Return the active coordinates, and the upper Cholesky factor of their Hessian."""
        size = 0 if self._failed else self._size
        return self._active.indices[:size], np.asfortranarray(self._active.upper[:size, :size])

    def descend(self, hessian: Array, penalty: Penalty, x: Array, gradient: Array) -> None:
        """Move `x` to the minimum, and the loss's `gradient` with it, if there is a factor."""
        if self._failed:
            return
        if len(self._active.upper) < len(x):
            self._active = _Active(*(enlarged(part, len(hessian)) for part in self._active))
        state = hessian, penalty, x, gradient, np.empty(len(x)), np.empty(len(x), bool)
        solves = MAX_SOLVES * (len(x) + 1)
        chunk = min(1 + 10 * CHUNK_ENTRIES // max(len(x), 1) ** 2, solves)
        for _ in range(0, solves, chunk):
            self._size, finished = _descend(self._active, self._size, chunk, *state)
            if finished:
                break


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
def _update(at: _Active, size: int, k: int, row: Array, diagonal: float) -> None:
    """Add coordinate k to the factor."""
    upper, column = at.upper, at.step
    for m in range(size):
        column[m] = row[at.indices[m]]
    _solve_lower(upper, size, column)
    for m in range(size):
        upper[m, size] = column[m]
    pivot = diagonal - _dot(column, column, 0, size)
    # A negative pivot is rounding noise, which a smaller one would magnify in later columns.
    upper[size, size] = math.sqrt(abs(pivot) + LEAST_PIVOT * diagonal)
    at.indices[size] = k


@inline
def _downdate(at: _Active, size: int, m: int) -> None:
    """Delete column m of the factor, and restore the triangle by Givens rotations."""
    upper, last = at.upper, np.uint64(size - 1)
    for i in range(size):
        row = upper[i]
        for j in range(np.uint64(max(m, i - 1)), last):
            row[j] = row[j + np.uint64(1)]
    for i in range(m, size - 1):
        at.indices[i] = at.indices[i + 1]
        for field in at.signs, at.low, at.high, at.slopes:
            field[i] = field[i + 1]
        kept, spare = upper[i], upper[i + 1]
        radius = math.hypot(kept[i], spare[i])
        cosine, sine = kept[i] / radius, spare[i] / radius
        for j in range(np.uint64(i), last):
            rotated = cosine * kept[j] + sine * spare[j]
            spare[j] = cosine * spare[j] - sine * kept[j]
            kept[j] = rotated


@inline
def _step(at: _Active, size: int, x: Array) -> int:
    """Go towards the minimum as far as the first breakpoint. Return how many stay active."""
    step, length = at.step, 1.0
    for m in range(size):
        step[m] = -at.slopes[m]
    _solve_lower(at.upper, size, step)
    for m in range(size - 1, -1, -1):
        step[m] = (step[m] - _dot(at.upper[m], step, m + 1, size)) / at.upper[m, m]
        if step[m]:
            end = at.high[m] if step[m] > 0 else at.low[m]
            length = min(length, (end - x[at.indices[m]]) / step[m])
    for m in range(size - 1, -1, -1):
        k, end = at.indices[m], at.high[m] if step[m] > 0 else at.low[m]
        if step[m] and (end - x[k]) / step[m] <= length * (1 + SLACK):
            x[k] = end
            _downdate(at, size, m)
            size -= 1
        else:
            x[k] += length * step[m]
            at.slopes[m] *= 1 - length
    return size


@inline
def _enter(at: _Active, m: int, penalty: Penalty, k: int, x: float, gradient: float) -> None:
    """Record the interval into which coordinate k is about to move."""
    sign = np.sign(x if x else -gradient) if penalty.l1[k] else 0.0
    at.signs[m] = sign
    at.low[m] = max(penalty.lower[k], 0.0) if sign > 0 else penalty.lower[k]
    at.high[m] = min(penalty.upper[k], 0.0) if sign < 0 else penalty.upper[k]


@kernel
def _descend(
    at: _Active,
    size: int,
    solves: int,
    hessian: Array,
    penalty: Penalty,
    x: Array,
    gradient: Array,
    moves: Array,
    inactive: Array,
) -> tuple[int, bool]:
    """Return the number of active coordinates, and whether so many `solves` were enough."""
    l1, l2 = penalty.l1, penalty.l2
    while solves:
        for k in range(len(x)):
            moves[k], inactive[k] = x[k], True
        for m in range(size):
            k = at.indices[m]
            at.slopes[m] = gradient[k] + l2[k] * x[k] + l1[k] * at.signs[m]
        before = size + 1
        while size < before and solves:
            before, solves = size, solves - 1
            size = _step(at, size, x)
        solved = size == before
        for m in range(size):
            k = at.indices[m]
            gradient[k] = at.slopes[m] - l2[k] * x[k] - l1[k] * at.signs[m]
            inactive[k] = False
        for k in range(len(x)):
            moves[k] = x[k] - moves[k]
        for k in range(len(x)):
            if inactive[k]:
                gradient[k] += _dot(hessian[k], moves, 0, len(x))
                violated = kkt_violation(penalty, k, x[k], gradient[k]) > SLACK * l1[k]
                if solved and violated and hessian[k, k] + l2[k] > 0:
                    _update(at, size, k, hessian[k], hessian[k, k] + l2[k])
                    _enter(at, size, penalty, k, x[k], gradient[k])
                    size += 1
        if solved and size == before:
            return size, True
    return size, False
