"""The model's Hessian as the columns of X and the rows' curvatures: for large working sets."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from fastlr.jit import Array, inline, kernel
from fastlr.matrix.layouts import Layout, entry, prefetch_span, span
from fastlr.matrix.rows import prefetch_row, walk
from fastlr.model.curvature import TINY, row_diagonals
from fastlr.model.objective import Point
from fastlr.solvers.cd.model import Coordinates, Model, targets_on_face, update
from fastlr.solvers.linear import conjugate_gradient
from fastlr.threads import thread_count

COLUMN_OVERHEAD = 20  # entries that could be read in the time it takes to start on a column


class WorkingColumns(NamedTuple):
    """Coordinate k is column `features[k]` of X, a row of `packed`, for class `classes[k]`."""

    packed: Layout
    features: Array
    classes: Array


class RowTerms(NamedTuple):
    """Tables with a row per class and a column per sample."""

    curvatures: Array
    curved: Array  # the change in the scores so far, times the curvatures
    # Softmax couples the classes: its Hessian takes `shares * coupling` away from `curved`.
    shares: Array
    coupling: Array


class ColumnModel(Model):
    """Counts in `passes` how often it has read its columns, of which it may use `budget`."""

    def __init__(
        self, point: Point, working_set: Array, packed: Layout, counts: Array, budget: float
    ) -> None:
        super().__init__(point, working_set)
        self.passes, self._budget = 0, budget
        self._columns = WorkingColumns(packed, self.features, self.classes)
        self._work = counts[self.features].astype(np.int64) + COLUMN_OVERHEAD
        self._everything = self._split(np.arange(len(self.x)))
        by_row = point.per_row("curvatures")
        curvatures = shares = np.ascontiguousarray(by_row.T)
        if len(curvatures) > 1:
            shares = curvatures / (curvatures.sum(axis=0) + TINY)
        self._rows = RowTerms(curvatures, np.zeros(shares.shape), shares, np.zeros(len(by_row)))

        diagonals = np.ascontiguousarray(row_diagonals(by_row).T)
        sums, self.diagonal = self._dots(self._everything, diagonals, squares=True)
        self._totals = diagonals.sum(axis=1) + TINY
        self._means = sums / self._totals[self.classes]
        self._spreads = np.maximum(self.diagonal - self._means * sums, 1e-6 * self.diagonal)
        self._centred = point.problem.intercept and len(curvatures) == 1

    @property
    def exhausted(self) -> bool:
        return self.passes > self._budget

    def sweep(self, order: Array) -> float:
        self.passes += 2
        at, columns, rows = self.coordinates, self._columns, self._rows
        if not self._centred:
            return _sweep(at, order, columns, rows, self.diagonal, self._means, 0.0, 0.0)[0]
        # The intercept is the last coordinate. It follows every other one, and is applied once.
        total = self._totals[0]
        shift = -(at.initial_gradient[-1] + rows.curved.sum()) / total
        features = order[order < len(self.x) - 1]
        gain, final = _sweep(at, features, columns, rows, self._spreads, self._means, total, shift)
        self.x[-1] += final
        rows.curved[0] += final * rows.curvatures[0]
        return gain + total * shift**2 / 2

    def gradient(self) -> Array:
        changes = self._dots(self._everything, self._couple(self._rows.curved))[0]
        return self.coordinates.initial_gradient + changes

    def descend_on_support(self, gradient: Array, accuracy: float) -> None:
        """Conjugate gradients, until the coefficients that change sign would spoil the gain."""
        face, slopes, signs = self.support(gradient)
        shares, x, amounts = self._split(face), self.x[face], np.zeros(len(self.x))
        ridge = (self.penalty.l2 + 1e-12 * self.diagonal)[face]
        curvatures = self.diagonal[face] + ridge

        def curved(direction: Array) -> Array:
            amounts[face] = direction
            return self._combine(shares, amounts)

        def product(direction: Array) -> Array:
            return self._dots(shares, self._couple(curved(direction)))[0][face] + ridge * direction

        # The preconditioner is the diagonal about the means, plus the means' rank-one term.
        classes, means = self.classes[face], self._means[face]
        inverses = 1 / (self._spreads[face] + ridge)
        scaled_means, width = inverses * means, len(self._totals)
        denominators = 1 / self._totals + np.bincount(classes, scaled_means * means, width)

        def precondition(residual: Array) -> Array:
            along = np.bincount(classes, scaled_means * residual, width) / denominators
            return inverses * residual - scaled_means * along[classes]

        allowed = int(min(max(self._budget - self.passes, 20) / 2, 1e6))
        steps = islice(conjugate_gradient(product, precondition, -slopes), allowed)
        for target in targets_on_face(steps, x, signs, curvatures, accuracy):
            move = target - x
            change = curved(move)
            bend = np.vdot(self._couple(change), change / (self._rows.curvatures + TINY))
            if slopes @ move + (bend + ridge @ move**2) / 2 < 0:
                self.x[face] = target
                self._rows.curved[:] += change
                self._rows.coupling[:] = self._rows.curved.sum(axis=0)
                return

    def _split(self, coordinates: Array) -> list[Array]:
        """Share coordinates among the threads, by the entries in their columns."""
        work = np.cumsum(self._work[coordinates])
        total = work[-1] if len(work) else 0
        parts = thread_count(self.point.problem.pool.size, total)
        cuts = np.searchsorted(work, np.arange(1, parts) * total // parts)
        return np.split(coordinates.astype(np.uint32), cuts)

    def _couple(self, curved: Array) -> Array:
        return curved if len(curved) == 1 else curved - self._rows.shares * curved.sum(axis=0)

    def _combine(self, shares: list[Array], amounts: Array) -> Array:
        """Return the curvatures times the change in the scores that `amounts` of each make."""
        self.passes += 1

        def combine(share: Array) -> Array:
            out = np.zeros(self._rows.curved.shape)
            _combine(self._columns, share, amounts, out)
            return out

        total, *others = self.point.problem.pool.map(combine, shares)
        for other in others:
            total += other
        return np.multiply(total, self._rows.curvatures, out=total)

    def _dots(self, shares: list[Array], table: Array, squares: bool = False) -> Array:
        """Multiply each column, and maybe its square, by its class's row of `table`."""
        self.passes += 1
        out = np.empty((1 + squares, len(self.x)))
        self.point.problem.pool.map(lambda share: _dots(self._columns, share, table, out), shares)
        return out


@inline
def _next_column(columns: WorkingColumns, order: Array, position: int) -> tuple[int, int, int]:
    """Return this position's column and class and the next column; start loading later ones."""
    features, last = columns.features, len(order) - 1
    prefetch_span(columns.packed, features[order[min(position + 8, last)]])
    prefetch_row(columns.packed, features[order[min(position + 4, last)]])
    k = order[position]
    return features[k], columns.classes[k], features[order[min(position + 1, last)]]


@inline
def _dot(packed: Layout, j: int, vector: Array) -> float:
    total = 0.0
    start, stop = span(packed, j)
    for k in range(start, stop):
        i, x = entry(packed, j, k)
        total += x * vector[i]
    return total


@inline
def _add(i: np.uint64, x: float, amount: float, out: Array) -> None:
    out[i] += amount * x


@inline
def _add_curved(i: np.uint64, x: float, change: float, curvatures: Array, curved: Array) -> None:
    curved[i] += change * x * curvatures[i]


@kernel
def _dots(columns: WorkingColumns, share: Array, table: Array, out: Array) -> None:
    for position in range(len(share)):
        j, c, _ = _next_column(columns, share, position)
        vector = table[c]
        out[0, share[position]] = _dot(columns.packed, j, vector)
        if len(out) > 1:
            total = 0.0
            start, stop = span(columns.packed, j)
            for k in range(start, stop):
                i, x = entry(columns.packed, j, k)
                total += x * x * vector[i]
            out[1, share[position]] = total


@kernel
def _combine(columns: WorkingColumns, share: Array, amounts: Array, out: Array) -> None:
    for position in range(len(share)):
        j, c, coming = _next_column(columns, share, position)
        walk(columns.packed, j, coming, _add, (amounts[share[position]], out[c]))


@kernel
def _sweep(
    at: Coordinates,
    order: Array,
    columns: WorkingColumns,
    rows: RowTerms,
    diagonal: Array,
    means: Array,
    total_curvature: float,
    shift: float,
) -> tuple[float, float]:
    """Return the gain, and the intercept's `shift`, which only counts if the total is not zero."""
    packed, coupled = columns.packed, len(rows.curved) > 1
    total = 0.0
    for position in range(len(order)):
        j, c, coming = _next_column(columns, order, position)
        curvatures, curved, shares = rows.curvatures[c], rows.curved[c], rows.shares[c]
        start, stop = span(packed, j)
        coordinate = order[position]
        slope = at.initial_gradient[coordinate] + shift * total_curvature * means[coordinate]
        if coupled:
            for k in range(start, stop):
                i, x = entry(packed, j, k)
                slope += x * (curved[i] - shares[i] * rows.coupling[i])
        else:
            slope += _dot(packed, j, curved)
        change, gain = update(at, coordinate, slope, diagonal[coordinate])
        total += gain
        shift -= change * means[coordinate]
        if change and coupled:
            for k in range(start, stop):
                i, x = entry(packed, j, k)
                curved[i] += change * x * curvatures[i]
                rows.coupling[i] += change * x * curvatures[i]
        elif change:
            walk(packed, j, coming, _add_curved, (change, curvatures, curved))
    return total, shift
