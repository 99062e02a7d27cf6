"""The information matrix: which terms the data determine, and the covariance of those."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fastlr.linalg.cholesky import HessianFactor
from fastlr.matrix.layouts import Layout, slice_rows, to_scipy
from fastlr.matrix.products import dense_blocks, gram, multiply, multiply_transposed, row_blocks
from fastlr.objective.point import Point
from fastlr.runtime import memory
from fastlr.runtime.types import Array
from fastlr.validation.units import Units
from fastlr.validation.values import densified

SQUARE_MATRICES = 8  # About so many are held at once.
# A variance magnifies the rounding of a Gram matrix by some factor, and that of X by its root.
# Above the first it is computed again from X. Above the second, that leaves under three digits.
MAX_CANCELLATION, FATAL_CANCELLATION = 1e6, 1e23
BLOCK_COLUMNS = 16


class Meat(NamedTuple):
    """The middle of a sandwich: `S' S`, where S is the rows of `[X, 1]` times their `factors`.

    With `clusters`, which gives each row's, the rows of S are added up by cluster.
    """

    factors: Array
    clusters: Array | None = None

    def root(self) -> sp.csr_array:
        """Return the matrix that turns `[X, 1]` into S."""
        rows = np.arange(len(self.factors))
        return sp.csr_array(
            (self.factors, (rows if self.clusters is None else self.clusters, rows))
        )

    def matrix(self, X: Layout) -> Array:
        if self.clusters is None:
            return gram(X, np.square(self.factors)[:, None])[:, :, 0]
        root = self.root()
        features, ones = root @ to_scipy(X), root.sum(axis=1)[:, None]
        sums = (sp.hstack if sp.issparse(features) else np.hstack)([features, ones])
        return np.asarray(densified(sums.T @ sums))


class Covariance(NamedTuple):
    """The covariance of some of the terms. A wide model's empty columns would not fit in it."""

    terms: Array = np.empty(0, int)  # their places in the summary
    matrix: Array = np.empty((0, 0))

    def take(self, kept: Array) -> Covariance:
        return Covariance(self.terms[kept], self.matrix[np.ix_(kept, kept)])

    def std_err(self, n_terms: int) -> Array:
        errors = np.full(n_terms, np.nan)
        errors[self.terms] = np.sqrt(self.matrix.diagonal().clip(0))
        return errors


class Information:
    """The Hessian at a point, and what it says of each term: the intercept, then the features.

    Attributes
    ----------
    rank : int
    determined : ndarray of bool
        The terms that no change within the null space moves.
    """

    def __init__(self, point: Point, units: Units) -> None:
        size, intercept = len(point.table), point.problem.intercept
        memory.require(
            SQUARE_MATRICES * size**2,
            f"The covariance matrix of {size:,} coefficients",
            "Standard errors need a model with fewer features.",
        )
        self.point, self._X = point, point.problem.samples.X
        self._factor = HessianFactor(point)
        self.rank = int(np.count_nonzero(self._factor.diagonal) - self._factor.null_space.shape[1])
        # The caller's intercept is a combination of the table's rows, if columns were shifted.
        combinations = np.eye(size)
        if units.shifts is not None:
            combinations[:-1, -1] = -units.shifts
        rows = np.flatnonzero(~self._factor.undetermined(combinations))
        self._rows, self._combinations = rows, combinations[:, rows]
        self._terms = np.append(units.feature_numbers(np.arange(size - 1)) + intercept, 0)[rows]
        self.determined = np.zeros(units.n_features + intercept, bool)
        self.determined[self._terms] = True

    def newton_step(self, point: Point) -> Array:
        """Return the step from this point, or from one nearby."""
        return -self._factor.solve(point.gradient)

    def covariance(self, meat: Meat | None) -> tuple[Covariance, Array]:
        """Return the covariance of the terms that rounding spares, and each variance's inflation.

        It is the sandwich around `meat`, or else the inverse Hessian.
        """
        solved, matrix, cancellation = self._invert()
        inflation = solved[self._rows, np.arange(len(self._rows))]
        inflation *= self._factor.diagonal[self._rows]
        inexact = np.flatnonzero(cancellation > MAX_CANCELLATION)
        blocks = np.split(inexact, range(BLOCK_COLUMNS, len(inexact), BLOCK_COLUMNS))
        blocks = [block for block in blocks if len(block)]
        for block in blocks:  # These go back to X for their digits.
            image = self.point.hessian_product(solved.take(block, axis=1))
            solved[:, block] += self._factor.solve_columns(self._combinations[:, block] - image)
        if meat is None:
            meat = Meat(np.sqrt(self.point.per_row("curvatures")[:, 0]))
        else:
            matrix = solved.T @ meat.matrix(self._X) @ solved
        for block in blocks:
            root = meat.root()
            influences = root @ multiply(self._X, solved.take(block, axis=1))
            matrix[:, block] = solved.T @ multiply_transposed(self._X, root.T @ influences)
            matrix[block] = matrix[:, block].T
            matrix[block, block] = np.square(influences).sum(axis=0)
        kept = cancellation <= FATAL_CANCELLATION
        return Covariance(self._terms, (matrix + matrix.T) / 2).take(kept), inflation[kept]

    def leverages(self) -> Array:
        """Return the diagonal of the hat matrix."""
        curvatures = self.point.per_row("curvatures")[:, 0]
        size, forms = len(self.point.table), np.empty(len(curvatures))
        inverse = self._factor.solve_columns(np.eye(size))
        is_exact = (inverse.diagonal() * self._factor.diagonal).max() <= MAX_CANCELLATION
        for block in row_blocks(len(forms), size):
            X = slice_rows(self._X, block)
            rows = np.vstack([values for _, values in dense_blocks(X)])
            rows = np.column_stack([rows, np.ones(len(rows))])
            # The inverse is quicker on sparse rows, but loses digits that the factor keeps.
            solved = multiply(X, inverse) if is_exact else self._factor.solve_columns(rows.T).T
            forms[block] = np.einsum("ij,ij->i", rows, solved)
        return curvatures * forms

    def _invert(self) -> tuple[Array, Array, Array]:
        """Return the inverse times each term, the terms' covariance, and its cancellation."""
        solved = self._factor.solve_columns(self._combinations)
        matrix = self._combinations.T @ solved
        variances = np.maximum(matrix.diagonal(), 0)
        with np.errstate(divide="ignore"):
            return solved, matrix, self._factor.diagonal @ solved**2 / variances
