"""Preconditioners that centre and scale the columns without touching X."""

import numpy as np
from scipy.linalg import lapack

from fastlr.matrix.layouts import DenseRows
from fastlr.objective.hessian import mean_diagonals
from fastlr.objective.point import Point, Scored
from fastlr.runtime.jit import kernel
from fastlr.runtime.types import TINY, Array

LEAST_SAMPLE, AMPLE_SAMPLE = 4, 30  # rows for each column, from which to estimate correlations
GRADIENT_COLUMNS = 48  # A Gram matrix of this many dense columns costs as much as a gradient.
LEAST_SHRINKAGE = 1e-4  # This outweighs the rounding of float32.
BLOCK_ROWS = 2048  # So many rows of the sample are copied at once.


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
    affordable = problem.n_rows * GRADIENT_COLUMNS * max(width / 4, 1) * budget / size
    n_sampled = min(affordable, AMPLE_SAMPLE * size, problem.n_rows)
    if n_sampled < LEAST_SAMPLE * size:
        return Jacobi(point)
    return SampledHessian(point, _correlations(point, n_sampled))


def _correlations(point: Point, n_sampled: float) -> Array:
    """Estimate them from so many rows, with zeros on the diagonal."""
    moments = point.moments
    scales = 1 / np.sqrt(np.maximum(moments.spreads[:-1], TINY))
    share = n_sampled / point.problem.n_rows
    products = point.scored.sum(_sample_products, moments.means[:-1], scales, share)
    inverse_norms = 1 / np.sqrt(np.maximum(products.diagonal(), TINY))
    matrix = products * inverse_norms * inverse_norms[:, None]
    np.fill_diagonal(matrix, 0)
    # The sample's error is relative to each eigenvalue, while shrinking (Schäfer and Strimmer)
    # lifts the small ones. So it is only done in earnest when the correlations are mostly noise.
    noise = matrix.size / n_sampled
    noise_share = noise / max(float(np.vdot(matrix, matrix)), noise)
    return matrix * (1 - max(noise_share**4, LEAST_SHRINKAGE))


def _sample_products(rows: Scored, means: Array, scales: Array, share: float) -> Array:
    """Sample rows systematically in proportion to their curvature, since a few may hold it all."""
    X, curvatures = rows.samples.X, mean_diagonals(rows.curvatures)
    assert isinstance(X, DenseRows)
    step = max(curvatures.mean() / share, TINY)
    chosen = np.flatnonzero(np.diff(np.floor(np.cumsum(curvatures) / step), prepend=0))
    roots = np.sqrt(np.maximum(curvatures[chosen], step))
    total = np.zeros((X.n_columns, X.n_columns))
    for start in range(0, len(chosen), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        sample = np.empty((len(chosen[block]), X.n_columns), np.float32)
        _standardize(X.values, chosen[block], roots[block], means, scales, sample)
        total += sample.T @ sample
    return total


@kernel
def _standardize(
    values: Array, rows: Array, roots: Array, means: Array, scales: Array, out: Array
) -> None:
    for k in range(len(rows)):
        for j in range(len(means)):
            out[k, j] = (values[rows[k], j] - means[j]) * scales[j] * roots[k]
