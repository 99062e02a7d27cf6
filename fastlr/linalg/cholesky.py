"""A factorisation of the Hessian that is as accurate as QR, at nearly the price of Cholesky.

Forming a Gram matrix squares the condition number, so its smallest pivots are noise. The columns
that own them are made orthogonal to the others, and what is left of them is computed straight
from X and factored by QR. A direction is flat if that is no more than the rounding of X itself.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack, solve_triangular

from fastlr.matrix.columns import select_columns
from fastlr.matrix.layouts import n_rows, slice_rows, to_scipy
from fastlr.matrix.products import multiply, row_blocks
from fastlr.objective.data import Data
from fastlr.objective.hessian import half_curve_rows
from fastlr.objective.point import Point, Scored
from fastlr.runtime.types import EPSILON, Array

TRUSTED_PIVOT = 1e-8  # As a share of the diagonal. Such a pivot still has about six digits.
# A column may be off by this many of its own epsilons, as when it was added up from others.
COLUMN_ROUNDING = 2
PRODUCT_ROUNDING = 4 * EPSILON  # Products with X cannot resolve less than this.


class HessianFactor:
    """The Hessian of the loss and the L2 penalty at a point, over the flattened table.

    Attributes
    ----------
    diagonal : ndarray
        Coefficients with a zero here take no part.
    null_space : ndarray
        Columns that span the directions whose curvature is below the rounding of X.
    resolved : bool
        Whether those directions change no row's score, so that they are truly flat. If not, a
        few huge rows or tiny curvatures hide what the other rows say of them.
    """

    def __init__(self, point: Point, active: Array | None = None) -> None:
        """Only the `active` coefficients take part. By default those are all."""
        self._point, self._problem = point, point.problem
        self._active = np.ones(point.problem.shape, bool) if active is None else active.copy()
        self._active[-1] &= point.problem.intercept
        matrix = self._form()
        self.diagonal = matrix.diagonal().copy()
        present = self.diagonal > 0
        self._noise = self._column_noise()
        # A column's own rounding must not pass for a trusted pivot.
        self._scales = np.where(present, self.diagonal + self._noise**2 / TRUSTED_PIVOT, 1) ** -0.5
        scaled = matrix * self._scales
        scaled *= self._scales[:, None]
        scaled.flat[:: len(scaled) + 1] += ~present
        suspects = self._factor(scaled)
        self._weak = self.null_space = np.empty((len(matrix), 0))
        self.resolved = True
        if len(suspects):
            self._factor_suspects(matrix, suspects)

    @classmethod
    def on_part(cls, point: Point, active: Array, with_l2: bool) -> HessianFactor:
        """Factor over the features that have an `active` coefficient, and then the intercept."""
        problem, columns = point.problem, np.flatnonzero(active[:-1].any(axis=1))
        rows = np.append(columns, len(active) - 1)
        penalty, origin = problem.penalty.take(rows), problem.data.origin.take(columns)
        if not with_l2:  # A penalised feature must still not be flat at its own type's precision.
            origin = origin._replace(precisions=origin.precisions * penalty.unpenalised()[:-1])
            penalty = penalty.times(0.0)
        data = Data(problem.shards, problem.pool, origin=origin)
        part = replace(problem, penalty=penalty, data=data)
        scored = point.scored.apply(_select, columns)
        return cls(Point(part, point.table[rows], scored=scored), active[rows])

    def solve(self, right: Array) -> Array:
        """Return a solution for a right-hand side of any shape, taken as one vector."""
        return self.solve_columns(right.reshape(-1, 1)).reshape(right.shape)

    def solve_columns(self, right: Array) -> Array:
        solution = self._solve_trusted(right)
        return solution + self._weak @ (self._weak.T @ right) if self._weak.size else solution

    def decrements(self, gradients: Array, noise: Array) -> Array:
        """Return at least each column's norm under the inverse, if it is known within `noise`."""
        trusted = np.einsum("jt,jt->t", gradients, self._solve_trusted(gradients))
        weak = np.square(self._weak.T @ gradients).sum(axis=0)
        scaled_noise = np.linalg.norm(noise * (self._scales * (self.diagonal > 0))[:, None], axis=0)
        from_noise = scaled_noise / np.sqrt(self._least_eigenvalue)
        from_noise += np.linalg.norm(np.abs(self._weak.T) @ noise, axis=0)
        return np.sqrt(np.abs(trusted) + weak) + from_noise

    def least_norm(self, tables: Array) -> Array:
        """Return the columns, moved within the null space to the least norm of coefficients."""
        if not self.null_space.size:
            return tables
        features = slice(-self._problem.shape[1])
        amounts = np.linalg.lstsq(self.null_space[features], tables[features])[0]
        return tables - self.null_space @ amounts

    def undetermined(self, terms: Array) -> Array:
        """Return which columns of `terms`, as linear functions, vary within the null space."""
        basis = np.linalg.qr(self.null_space / self._scales[:, None])[0]
        scaled = terms * self._scales[:, None]
        # The null space is known to about the square root of the columns' own precision.
        least = np.sqrt(np.max(self._noise * self._scales)) * np.linalg.norm(scaled, axis=0)
        return (np.linalg.norm(basis.T @ scaled, axis=0) > least) | terms[self.diagonal == 0].any(0)

    def _form(self) -> Array:
        problem, (size, width) = self._problem, self._problem.shape
        matrix = self._point.hessian()
        # Softmax ignores a shift of all classes. Curvature in that direction keeps them centred,
        # where the penalty wants them so.
        self._centring = np.zeros(size)
        if width > 1:
            self._centring = matrix.diagonal().reshape(size, width).mean(axis=1) / width
            l1, l2 = problem.penalty[:2]
            symmetric = (l1 == 0) & ((l2 == 0) | ~problem.penalty.bounded())
            self._centring *= self._active.all(axis=1) & symmetric
            blocks = matrix.reshape(size, width, size, width)
            blocks[range(size), :, range(size), :] += self._centring[:, None, None]
        matrix.flat[:: len(matrix) + 1] += np.repeat(problem.penalty.l2, width)
        inactive = ~self._active.ravel()
        matrix[inactive] = matrix[:, inactive] = 0
        return matrix

    def _column_noise(self) -> Array:
        """Return the norm of the rounding in each column, as the caller held it."""
        problem, width = self._problem, self._problem.shape[1]
        precisions, shifts, _ = problem.data.origin
        norms = np.sqrt(self.diagonal).reshape(-1, width)
        noise = PRODUCT_ROUNDING * norms
        # A penalty decides every direction, however coarse the column.
        precisions = np.where(problem.penalty.unpenalised()[:-1], precisions, 0)[:, None]
        held = norms[:-1] if shifts is None else norms[:-1] + np.outer(np.abs(shifts), norms[-1])
        noise[:-1] += COLUMN_ROUNDING * precisions * held
        return noise.ravel() * (self.diagonal > 0)

    def _factor(self, scaled: Array) -> Array:
        """Factor the columns whose pivots can be trusted, and return the others."""
        # Pivoting halves the speed, so first see whether the matrix is plainly well-conditioned.
        upper, failed = lapack.dpotrf(scaled.T, clean=False)
        order, rank = np.arange(len(scaled)), len(scaled)
        self._least_eigenvalue = 0.0 if failed else lapack.dpocon(upper, 1.0)[0]
        if not self._least_eigenvalue > TRUSTED_PIVOT:
            upper, pivots, rank, _ = lapack.dpstrf(scaled.T, tol=TRUSTED_PIVOT, overwrite_a=True)
            order, upper = pivots - 1, np.asfortranarray(upper[:rank, :rank])
            self._least_eigenvalue = lapack.dpocon(upper, 1.0)[0] if rank else 1.0
        self._trusted, self._upper = order[:rank], upper
        return order[rank:]

    def _factor_suspects(self, matrix: Array, suspects: Array) -> None:
        # Each suspect column less its best imitation by the trusted ones, refined from X itself.
        basis = -self._solve_trusted(matrix[:, suspects] * self._scales[suspects])
        basis[suspects, np.arange(len(suspects))] = self._scales[suspects]
        basis -= self._solve_trusted(self._product(basis))
        # A generalised singular value is a direction's length over the length of its rounding.
        rounding = _qr_triangle(self._noise[:, None] * basis)
        ratios = solve_triangular(rounding, self._triangle(basis).T, trans=1, check_finite=False)
        rotation, lengths, _ = np.linalg.svd(ratios)
        directions = basis @ solve_triangular(rounding, rotation, check_finite=False)
        real = lengths > 1
        self._weak = directions[:, real] / lengths[real]
        self.null_space = directions[:, ~real]
        if self.null_space.size:
            self.resolved = self._changes_no_row(self.null_space)

    def _solve_trusted(self, right: Array) -> Array:
        solution = np.zeros_like(right)
        if len(self._trusted):
            scales = (self._scales * (self.diagonal > 0))[self._trusted, None]
            solved, _ = lapack.dpotrs(self._upper, scales * right[self._trusted])
            solution[self._trusted] = scales * solved
        return solution

    def _product(self, vectors: Array) -> Array:
        problem, ridge = self._problem, self._problem.penalty.l2[:, None]
        if problem.shape[1] == 1:
            return self._point.hessian_product(np.ascontiguousarray(vectors)) + ridge * vectors
        images = np.empty_like(vectors)
        for k, vector in enumerate(vectors.T):
            table = np.ascontiguousarray(vector.reshape(problem.shape))
            image = self._point.hessian_product(table) + ridge * table
            images[:, k] = (image + (self._centring * table.sum(axis=1))[:, None]).ravel()
        return images

    def _triangle(self, basis: Array) -> Array:
        """Return R, such that `R' R` is the Hessian on this basis, without forming that."""
        tables = basis.reshape(*self._problem.shape, -1)
        ridge = np.sqrt(self._problem.penalty.l2)[:, None, None] * tables
        centring = np.sqrt(self._centring)[:, None] * tables.sum(axis=1)
        triangles = self._point.scored.sum(_shard_triangle, tables)
        return _qr_triangle(*triangles, ridge.reshape(basis.shape), centring)

    def _changes_no_row(self, directions: Array) -> bool:
        """Compare each row's change with that row's own entries, in the columns that take part."""
        shape, shifts = self._problem.shape, self._problem.data.origin.shifts
        precision = np.max(self._noise * self._scales)
        scaled = np.abs(directions) / self._scales[:, None]
        taking_part = (scaled / scaled.max(axis=0)).max(axis=1) > precision**0.75
        directions = directions / scaled.max(axis=0) * taking_part[:, None]
        limits = (np.sqrt(precision) * self._scales * taking_part).reshape(shape).max(axis=1)
        if shifts is not None:
            limits[-1] += np.abs(shifts) @ limits[:-1]
        return not self._point.scored.sum(_rows_changed, directions.reshape(*shape, -1), limits)


def _qr_triangle(*blocks: Array) -> Array:
    """Return R in the QR factorisation of these blocks of rows."""
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r"))


def _select(rows: Scored, columns: Array) -> Scored:
    samples = rows.samples._replace(X=select_columns(rows.samples.X, columns))
    return rows._replace(samples=samples)


def _changes(rows: Scored, block: slice, tables: Array) -> Array:
    """Return the change in each score of these rows, along each of the stacked tables."""
    flat = np.ascontiguousarray(tables.reshape(len(tables), -1))
    return multiply(slice_rows(rows.samples.X, block), flat).reshape(-1, *tables.shape[1:])


def _shard_triangle(rows: Scored, tables: Array) -> list[Array]:
    triangle = np.empty((0, tables.shape[2]))
    for block in row_blocks(n_rows(rows.samples.X), tables[0].size):
        images = half_curve_rows(rows.curvatures[block], _changes(rows, block, tables))
        triangle = _qr_triangle(triangle, images.reshape(-1, tables.shape[2]))
    return [triangle]


def _rows_changed(rows: Scored, tables: Array, limits: Array) -> int:
    count = 0
    for block in row_blocks(n_rows(rows.samples.X), tables[0].size):
        changes = _changes(rows, block, tables)
        changes = np.abs(changes[:, 0]) if tables.shape[1] == 1 else np.ptp(changes, axis=1)
        allowed = abs(to_scipy(slice_rows(rows.samples.X, block)).copy()) @ limits[:-1] + limits[-1]
        count += int(rows.samples.weights[block][changes.max(axis=1) > allowed].any())
    return count
