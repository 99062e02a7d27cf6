"""Solvers for the positive semi-definite systems inside Newton's method."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from scipy.linalg import blas, lapack

from fastlr.runtime.types import Array

Operator: TypeAlias = Callable[[Array], Array]

# As shares of the diagonal: the least pivot that a computed Gram matrix gets right, and the least
# curvature that products with X can tell from none.
TRUSTED_PIVOT = 1e-10
LEAST_CURVATURE = 1e-24


def conjugate_gradient(
    product: Operator, precondition: Operator, residual: Array
) -> Iterator[tuple[Array, float, float]]:
    """Solve `product(x) = residual`, which is kept up to date in place.

    Each iteration yields x, what it gained on the quadratic, and the squared norm of the
    residual under the preconditioner, relative to the first.
    """
    solution = np.zeros_like(residual)
    direction = precondition(residual)
    norm = first_norm = float(np.vdot(residual, direction))
    while norm > LEAST_CURVATURE * first_norm:
        image = product(direction)
        curvature = float(np.vdot(direction, image))
        if not 0 < curvature < np.inf:
            return
        length = norm / curvature
        add_multiple(solution, length, direction)
        add_multiple(residual, -length, image)
        preconditioned = precondition(residual)
        last_norm, norm = norm, float(np.vdot(residual, preconditioned))
        yield solution, length * last_norm / 2, norm / first_norm
        add_multiple(preconditioned, norm / last_norm, direction)
        direction = preconditioned


def add_multiple(target: Array, factor: float, source: Array) -> None:
    """Do `target += factor * source` on contiguous arrays, with no temporary."""
    blas.daxpy(source.reshape(-1), target.reshape(-1), a=factor)


class Factor:
    """A Cholesky factorisation that survives bad scaling, near-collinearity and exact rank loss.

    Forming a Gram matrix squares the condition number, so its smallest pivots are noise. Those
    directions are measured again through `product`, which multiplies a matrix of vectors by the
    same Hessian straight from X. That recovers the digits that a QR factorisation would keep.

    Attributes
    ----------
    null_space : ndarray
        Columns that span the directions with no curvature.
    """

    def __init__(self, matrix: Array, product: Operator) -> None:
        diagonal = matrix.diagonal()
        self._scales = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        scaled = matrix * self._scales
        scaled *= self._scales[:, None]
        # Pivoting halves the speed, so first see whether the matrix is plainly well-conditioned.
        upper, failed = lapack.dpotrf(scaled.T, clean=False)
        pivots, rank = np.arange(1, len(matrix) + 1), len(matrix)
        if failed or not upper.diagonal().min() ** 4 > TRUSTED_PIVOT:
            upper, pivots, rank, _ = lapack.dpstrf(scaled.T, tol=TRUSTED_PIVOT, overwrite_a=True)
        self._trusted, suspect = pivots[:rank] - 1, pivots[rank:] - 1
        self._upper = np.asfortranarray(upper[:rank, :rank])
        self._weak = self.null_space = np.empty((len(matrix), 0))
        if len(suspect):
            self._measure_again(matrix, suspect[diagonal[suspect] > 0], product)

    def _measure_again(self, matrix: Array, suspect: Array, product: Operator) -> None:
        if not len(suspect):
            return
        # Each suspect column, less its best imitation by the trusted ones, refined once.
        basis = -self._solve_trusted(matrix[:, suspect] * self._scales[suspect])
        basis[suspect, np.arange(len(suspect))] = self._scales[suspect]
        basis -= self._solve_trusted(product(basis))
        curvatures, rotation = np.linalg.eigh(basis.T @ product(basis))
        size = np.square(basis / self._scales[:, None]).sum(axis=0).max()
        real = curvatures > max(LEAST_CURVATURE * size, 1e-14 * curvatures[-1])
        self._weak = basis @ (rotation[:, real] / np.sqrt(curvatures[real]))
        self.null_space = basis @ rotation[:, ~real]

    def _solve_trusted(self, right: Array) -> Array:
        solution = np.zeros_like(right)
        if len(self._trusted):
            scales = self._scales[self._trusted, None]
            solved, _ = lapack.dpotrs(self._upper, scales * right[self._trusted])
            solution[self._trusted] = scales * solved
        return solution

    def solve(self, right: Array) -> Array:
        """Return a solution for a right-hand side of any shape, taken as one vector."""
        return self.solve_columns(right.reshape(-1, 1)).reshape(right.shape)

    def solve_columns(self, right: Array) -> Array:
        solution = self._solve_trusted(right)
        return solution + self._weak @ (self._weak.T @ right) if self._weak.size else solution
