"""The model's Hessian with its frequent columns in a dense matrix, and the others as columns.

After each move in the tail the head is minimised exactly, so that conjugate gradients on the
tail's support see only the Schur complement.
"""

import numpy as np

from fastlr.linalg.active_set import ActiveSet
from fastlr.linalg.cg import Operator
from fastlr.linalg.low_rank import DiagonalPlusLowRank
from fastlr.linalg.schur import SchurHessian
from fastlr.matrix.column_subset import packed_columns
from fastlr.objective.penalty import Support
from fastlr.objective.point import Point
from fastlr.runtime.types import Array
from fastlr.solvers.cd.columns import RowTerms, sweep_columns
from fastlr.solvers.cd.gram import sweep_gram
from fastlr.solvers.cd.subproblem import IterativeSubproblem

# Sweeps of the head are far cheaper than changes to its factor, so they go first.
FIRST_SWEEPS = 10


class SchurSubproblem(IterativeSubproblem):
    route = "cd/schur"

    def __init__(self, point: Point, working_set: Array, budget: float) -> None:
        super().__init__(point, working_set)
        problem, self.passes, self._budget = point.problem, 0, budget
        hessian = self._hessian = SchurHessian(problem, self.features[~self.is_intercept])
        curvatures = point.per_row("curvatures")[:, 0]
        hessian.set_curvatures(curvatures)
        self._head = np.append(hessian.head, np.flatnonzero(self.is_intercept))
        self._tail = hessian.tail
        self.diagonal = np.empty(len(self.x))
        self.diagonal[self._head] = hessian.matrix.diagonal()[: len(self._head)]
        self.diagonal[self._tail] = hessian.tail_diagonal[:-1]
        self._in_tail = np.full(len(self.x), -1)
        self._in_tail[self._tail] = np.arange(len(self._tail))
        self._columns = packed_columns(
            problem.data.by_columns, self.features, self.classes, problem.pool
        )
        self._curved = hessian.no_change()
        self._curvatures = curvatures[None]
        self._head_penalty = self.penalty.take(self._head)
        self._active: ActiveSet | None = None
        self._gradient = self.initial_gradient.copy()

    def is_exhausted(self) -> bool:
        return self.passes > self._budget

    def gradient(self) -> Array:
        return self._gradient.copy()

    def sweep(self, order: Array) -> float:
        before = self.x.copy(), self.gradient()
        if self._active is None:
            self._minimise_head(np.zeros(len(self._head)))
        self.passes += 1
        at = self.penalty, self.x, self.initial_gradient, order[self._in_tail[order] >= 0]
        curvatures, curved = self._curvatures, self._hessian.unsort(self._curved)
        rows = RowTerms(curvatures, curved[None], curvatures, curved)
        sweep_columns(*at, self._columns.columns, rows, self.diagonal, 0 * self.x, 0.0, 0.0)
        self._curved = self._hessian.sort(curved)
        self._minimise_head(self._hessian.head_gradient(self._curved))
        return max(self.decrease(*before, self.x, self._gradient), 0.0)

    def support(self, gradient: Array) -> tuple[Support, Array]:
        support, slopes = super().support(gradient)
        in_tail = self._in_tail[support.indices] >= 0
        return Support(*(part[in_tail] for part in support)), slopes[in_tail]

    def operators(self, indices: Array, ridge: Array) -> tuple[Operator, Operator]:
        assert self._active is not None
        self._hessian.use_factor(*self._active.factor())

        def product(direction: Array) -> Array:
            self.passes += 2
            return self._hessian.product(self._tail_step(indices, direction))[
                self._in_tail[indices]
            ]

        columns, diagonal = self._columns.take(indices).columns, self.diagonal[indices] + ridge
        preconditioner = DiagonalPlusLowRank(columns, self._curvatures, diagonal, 0 * ridge)
        return product, preconditioner.solve

    def try_move(self, indices: Array, target: Array, slopes: Array) -> bool:
        x, gradient = self.x.copy(), self.gradient()
        self._move(indices, target)
        lower = self.decrease(x, gradient, self.x, self._gradient) > 0
        if not lower:
            self._move(indices, x[indices])
        return lower

    def _move(self, indices: Array, target: Array) -> None:
        step = self._tail_step(indices, target - self.x[indices])
        self.x[indices] = target
        self._minimise_head(self._hessian.to_head(step, self._curved))

    def _tail_step(self, indices: Array, values: Array) -> Array:
        step = np.zeros(len(self._tail) + 1)
        step[self._in_tail[indices]] = values
        return step

    def _minimise_head(self, gradient_change: Array) -> None:
        """`gradient_change` is what all steps so far have added to the head's gradient."""
        head, matrix, penalty = self._head, self._hessian.matrix, self._head_penalty
        x, first = self.x[head], self.initial_gradient[head] + gradient_change[: len(head)]
        gradient = first.copy()
        if self._active is None:
            for _ in range(FIRST_SWEEPS):
                sweep_gram(penalty, x, np.arange(len(x), dtype=np.uint32), matrix, gradient)
            self._active = ActiveSet(matrix, penalty, x)
        self._active.descend(matrix, penalty, x, gradient)
        step = np.zeros(len(matrix))
        step[: len(x)] = x - self.x[head]
        self.x[head], self._gradient[head] = x, first + (matrix @ step)[: len(x)]
        self.passes += 2
        change = self._hessian.to_tail(step, self._curved)[:-1]
        self._gradient[self._tail] = self.initial_gradient[self._tail] + change
