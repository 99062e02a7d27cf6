"""The model's Hessian as the columns of X and the rows' curvatures: for large working sets."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastlr.linalg.cg import Operator
from fastlr.linalg.low_rank import Blocks, DiagonalPlusLowRank, DominantRows
from fastlr.matrix.column_subset import (
    Columns,
    ColumnSubset,
    dot_column,
    next_column,
    packed_columns,
)
from fastlr.matrix.layouts import entry, span
from fastlr.matrix.rows import walk
from fastlr.objective.hessian import row_diagonals
from fastlr.objective.penalty import Penalty
from fastlr.objective.point import Point
from fastlr.runtime import costs
from fastlr.runtime.jit import inline, kernel
from fastlr.runtime.types import TINY, Array
from fastlr.solvers.cd.subproblem import IterativeSubproblem, update

PRUNING_PASSES = 6  # what it costs to copy the columns without their negligible entries
# A support with so few rows for each coefficient is slow to find. Rare columns are the ones that
# enter and leave it, so those that hold this share of the entries then get so many extra sweeps.
FEW_ROWS, RARE_SHARE, RARE_SWEEPS = 6, 0.15, 3
LEAST_BUDGET = 24  # Fewer passes would not get one linear solve under way.


class RowTerms(NamedTuple):
    """Tables with a row per class and a column per sample."""

    curvatures: Array
    curved: Array  # the change in the scores so far, times the curvatures
    # Softmax couples the classes: its Hessian takes `shares * coupling` away from `curved`.
    shares: Array
    coupling: Array


class ColumnSubproblem(IterativeSubproblem):
    """Counts in `passes` how often it has read its columns, of which it may use `budget`.

    If it is `expected` to take many, it first drops the entries whose part in their column's
    curvature is `negligible` beside the mean: those of held-out rows, and of rows that a weak
    penalty has left far from the boundary.
    """

    route = "cd/columns"

    def __init__(
        self, point: Point, working_set: Array, budget: float, expected: float, negligible: float
    ) -> None:
        super().__init__(point, working_set)
        self.passes, self._budget = 1, max(budget, LEAST_BUDGET)
        by_row = point.per_row("curvatures")
        curvatures = shares = np.ascontiguousarray(by_row.T)
        if len(curvatures) > 1:
            shares = curvatures / (curvatures.sum(axis=0) + TINY)
        self._rows = RowTerms(curvatures, np.zeros(shares.shape), shares, np.zeros(len(by_row)))

        diagonals = self._diagonals = np.ascontiguousarray(row_diagonals(by_row).T)
        source, pool = point.problem.data.by_columns, point.problem.pool
        self.columns = packed_columns(source, self.features, self.classes, pool)
        sums, self.diagonal = self.columns.dots(diagonals, squares=True)
        if expected > PRUNING_PASSES and not self.columns.is_dense:
            flat = np.count_nonzero(diagonals < negligible * diagonals.mean()) / diagonals.size
            if expected * flat > PRUNING_PASSES:
                limits = negligible * self.diagonal / self.columns.counts * ~self.is_intercept
                self.columns = self.columns.pruned(diagonals, limits)
                [sums] = self.columns.dots(diagonals)
        self._totals = diagonals.sum(axis=1) + TINY
        self._means = sums / self._totals[self.classes]
        self._spreads = np.maximum(self.diagonal - self._means * sums, 1e-6 * self.diagonal)
        self._centred = point.problem.intercept and len(curvatures) == 1

    def is_exhausted(self) -> bool:
        return self.passes > self._budget

    def effective_rows(self) -> float:
        """Return Kish's count of the rows, with their curvatures for weights."""
        by_row = self._diagonals.sum(axis=0)
        return float(by_row.sum() ** 2 / (by_row @ by_row + TINY))

    def sweep(self, order: Array) -> float:
        self.passes += 2
        gain = self._sweep(order)
        if FEW_ROWS * np.count_nonzero(self.x) > self.point.problem.n_rows:
            rare = order[self._is_rare[order]]
            if 2 * len(rare) > len(order):  # Otherwise the columns are all much alike.
                gain += sum(self._sweep(rare) for _ in range(RARE_SWEEPS))
        return gain

    @cached_property
    def _is_rare(self) -> Array:
        work = self.columns.counts + 2 * costs.COLUMN
        rising = np.sort(work)
        n_rare = np.searchsorted(np.cumsum(rising), RARE_SHARE * self.columns.cost)
        return work < rising[n_rare]

    def _sweep(self, order: Array) -> float:
        at = self.penalty, self.x, self.initial_gradient
        columns, rows = self.columns.columns, self._rows
        if not self._centred:
            return sweep_columns(*at, order, columns, rows, self.diagonal, self._means, 0.0, 0.0)[0]
        # The intercept is the last coordinate. It follows every other one, and is applied once.
        total = self._totals[0]
        shift = -(self.initial_gradient[-1] + rows.curved.sum()) / total
        features = order[order < len(self.x) - 1]
        gain, final = sweep_columns(
            *at, features, columns, rows, self._spreads, self._means, total, shift
        )
        self.x[-1] += final
        rows.curved[0] += final * rows.curvatures[0]
        return gain + total * shift**2 / 2

    def gradient(self) -> Array:
        return self.initial_gradient + self._slopes(self.columns, self._rows.curved)

    def operators(self, indices: Array, ridge: Array) -> tuple[Operator, Operator]:
        subset = self.columns.take(indices)
        precondition = self._preconditioner(indices, ridge)
        return lambda d: self._slopes(subset, self._curved(subset, d)), precondition

    def _preconditioner(self, indices: Array, ridge: Array) -> Operator:
        blocks = self._dominant.blocks(indices, self._spreads[indices] + ridge)
        means = (self._means * np.sqrt(self._totals)[self.classes])[indices]
        return DiagonalPlusLowRank(blocks, means, self.classes[indices]).solve

    def metric(self, indices: Array, ridge: Array) -> Blocks:
        return self._dominant.blocks(indices, self.diagonal[indices] + ridge)

    @cached_property
    def _dominant(self) -> DominantRows:
        return DominantRows(self.columns.columns, self._diagonals)

    def try_move(self, indices: Array, target: Array, slopes: Array) -> bool:
        subset, ridge = self.columns.take(indices), self.penalty.l2[indices]
        move = target - self.x[indices]
        change = self._curved(subset, move)
        curvature = np.vdot(self._couple(change), change / (self._rows.curvatures + TINY))
        lower = bool(slopes @ move + (curvature + ridge @ move**2) / 2 < 0)
        if lower:
            self.x[indices] = target
            self._rows.curved[:] += change
            self._rows.coupling[:] = self._rows.curved.sum(axis=0)
        return lower

    def _couple(self, curved: Array) -> Array:
        return curved if len(curved) == 1 else curved - self._rows.shares * curved.sum(axis=0)

    def _curved(self, subset: ColumnSubset, amounts: Array) -> Array:
        """Return the curvatures times the change in the scores that `amounts` of each make."""
        self.passes += 1
        changes = subset.combine(amounts, len(self._totals))
        return np.multiply(changes, self._rows.curvatures, out=changes)

    def _slopes(self, subset: ColumnSubset, curved: Array) -> Array:
        """Return what such a change adds to the gradient."""
        self.passes += 1
        return subset.dots(self._couple(curved))[0]


@inline
def _add_curved(i: np.uint64, x: float, change: float, curvatures: Array, curved: Array) -> None:
    curved[i] += change * x * curvatures[i]


@kernel
def sweep_columns(
    penalty: Penalty,
    coefs: Array,
    initial_gradient: Array,
    order: Array,
    columns: Columns,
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
        j, c, coming = next_column(columns, order, position)
        curvatures, curved, shares = rows.curvatures[c], rows.curved[c], rows.shares[c]
        start, stop = span(packed, j)
        coordinate = order[position]
        slope = initial_gradient[coordinate] + shift * total_curvature * means[coordinate]
        if coupled:
            for k in range(start, stop):
                i, x = entry(packed, j, k)
                slope += x * (curved[i] - shares[i] * rows.coupling[i])
        else:
            slope += dot_column(packed, j, curved)
        change, gain = update(penalty, coefs, coordinate, slope, diagonal[coordinate])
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
