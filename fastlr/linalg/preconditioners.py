"""Preconditioners that centre and scale the columns without touching X."""

import numpy as np
from scipy.linalg import lapack

from fastlr.matrix.layouts import DenseRows
from fastlr.objective.hessian import mean_diagonals
from fastlr.objective.point import Point, Scored
from fastlr.runtime.types import TINY, Array

LEAST_SAMPLE, AMPLE_SAMPLE = 10, 50  # rows for each column, from which to estimate correlations
GRADIENT_COLUMNS = 16  # a Gram matrix of this many dense columns costs as much as a gradient


class Jacobi:
    """The inverse of the Hessian's diagonal, for centred columns.

    Centring removes the largest eigenvalue of non-negative data, and frees the intercept.
    """

    def __init__(self, point: Point) -> None:
        self.moments, spreads = point.moments, point.moments.spreads
        curvatures = spreads + point.problem.penalty.l2
        self.inverses = np.divide(1, curvatures, out=np.zeros_like(spreads), where=curvatures > 0)
        self.inverses[-1] *= point.problem.intercept

    def precondition(self, gradient: Array) -> Array:
        step = self.moments.centre(gradient)
        step *= self.inverses[:, None]
        return self.moments.uncentre(step)


class SampledHessian(Jacobi):
    """Also undoes the `correlations` of the columns, as a sample of the rows shows them."""

    def __init__(self, point: Point, correlations: Array) -> None:
        super().__init__(point)
        roots = np.sqrt(point.moments.spreads[:-1] * self.inverses[:-1])  # the penalty dilutes them
        matrix = correlations * roots * roots[:, None]
        np.fill_diagonal(matrix, 1)
        self._upper = lapack.dpotrf(matrix.T, overwrite_a=True)[0]
        self._scales = np.sqrt(self.inverses)[:, None]

    def precondition(self, gradient: Array) -> Array:
        step = self.moments.centre(gradient) * self._scales
        step[:-1] = lapack.dpotrs(self._upper, step[:-1])[0]
        return self.moments.uncentre(step * self._scales)


def preconditioner(point: Point, budget: int) -> Jacobi:
    """Return the best one that costs about `budget` gradients."""
    problem, (size, width) = point.problem, point.problem.shape
    if problem.on_cluster or not problem.samples.X.is_dense():
        return Jacobi(point)
    affordable = size // (GRADIENT_COLUMNS * width * budget)
    stride = max(affordable, problem.n_rows // (AMPLE_SAMPLE * size), 1)
    if problem.n_rows < LEAST_SAMPLE * size * stride:
        return Jacobi(point)
    return SampledHessian(point, _correlations(point, stride))


def _correlations(point: Point, stride: int) -> Array:
    """Estimate them from every `stride`-th row, with zeros on the diagonal."""
    products = point.scored.sum(_sample_products, point.moments.means[:-1], stride)
    inverse_norms = 1 / np.sqrt(np.maximum(products.diagonal(), TINY))
    matrix = products * inverse_norms * inverse_norms[:, None]
    np.fill_diagonal(matrix, 0)
    # Discount the share that is the sample's noise (Schäfer and Strimmer).
    noise = matrix.size * stride / point.problem.n_rows
    return matrix * (1 - noise / max(np.vdot(matrix, matrix), noise))


def _sample_products(rows: Scored, means: Array, stride: int) -> Array:
    X = rows.samples.X
    assert isinstance(X, DenseRows)
    sample = X.values[::stride] - means
    sample *= np.sqrt(mean_diagonals(rows.curvatures[::stride]))[:, None]
    return sample.T @ sample
