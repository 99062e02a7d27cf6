"""The model's Hessian with its frequent columns in a dense matrix, and the others by rows.

After each move in the tail the head is minimised exactly, so that steps in the tail see only the
Schur complement.
"""

import numpy as np

from fastlr.linalg.active_set import ActiveSet
from fastlr.linalg.cg import Operator
from fastlr.linalg.low_rank import Blocks, DiagonalPlusLowRank, DominantRows
from fastlr.linalg.schur import SchurHessian
from fastlr.matrix.column_subset import packed_columns
from fastlr.objective.penalty import Support
from fastlr.objective.point import Point
from fastlr.runtime.types import Array
from fastlr.solvers.cd.accelerated import AcceleratedSubproblem, Trial
from fastlr.solvers.cd.breakpoints import Crossings, lengths_to_breakpoints
from fastlr.solvers.cd.gram import sweep_gram

# Sweeps of the head are far cheaper than changes to its factor, so they go first.
FIRST_SWEEPS = 10
# Where the support is all but singular, breakpoints stop each linear solve after a few of its
# coefficients have left. Momentum carries on past them, and the longer the better. So after so many
# such solves, a subproblem ends with a run of steps: this share of the fit's passes so far.
BLOCKED_SOLVES, RUN_SHARE = 3, 1 / 6
MAX_RUN = 1000  # Runs count towards those passes, so they would otherwise grow exponentially.


class SchurSubproblem(AcceleratedSubproblem):
    """Counts in `passes` how often it has read X. It may use `budget`, and the fit has `spent`."""

    route = "cd/schur"
    steps_in_sweep, first_length = 1, 1.0

    def __init__(self, point: Point, working_set: Array, budget: float, spent: int) -> None:
        super().__init__(point, working_set)
        problem, self.passes, self._budget, self._spent = point.problem, 0, budget, spent
        hessian = self._hessian = SchurHessian(problem, self.features[~self.is_intercept])
        curvatures = point.per_row("curvatures")
        hessian.set_curvatures(curvatures[:, 0])
        self._head = np.append(hessian.head, np.flatnonzero(self.is_intercept))
        self._tail = hessian.tail
        self.diagonal = np.empty(len(self.x))
        self.diagonal[self._head] = hessian.matrix.diagonal()[: len(self._head)]
        self.diagonal[self._tail] = hessian.tail_diagonal[:-1]
        self._in_tail = np.full(len(self.x), -1)
        self._in_tail[self._tail] = np.arange(len(self._tail))
        columns = packed_columns(problem.data.by_columns, self.features, self.classes, problem.pool)
        self._dominant = DominantRows(columns.columns, curvatures.T)
        self._head_penalty, self._tail_penalty = map(self.penalty.take, (self._head, self._tail))
        self._metric = self.metric(self._tail, 0 * self._tail)
        self._active: ActiveSet | None = None
        self._reached = self._last  # the point that `_active` belongs to, and its gradient

    def is_exhausted(self) -> bool:
        return self.passes > self._budget or self.n_blocked >= BLOCKED_SOLVES

    def sweep(self, order: Array) -> float:
        before = self.x.copy(), self._gradient
        if self._active is None:
            self._accept(*self.moved_to(self.x))
        return max(self.decrease(*before, self.x, self._gradient), 0.0) + super().sweep(order)

    def proximal_step(self, x: Array, gradient: Array, length: float) -> Trial:
        tail, target = self._tail, x.copy()
        target[tail] = self._metric.proximal(self._tail_penalty, x[tail], gradient[tail], length)
        target, new_gradient = self.moved_to(target)
        move = target - x
        distance = move[tail] @ self._metric.times(move[tail]) / length
        return Trial(target, new_gradient, float(distance), float(move @ (new_gradient - gradient)))

    def moved_to(self, x: Array) -> tuple[Array, Array]:
        head, tail, hessian = self._head, self._tail, self._hessian
        (old, gradient), x, rows = self._reached, x.copy(), hessian.no_change()
        gradient, step = gradient.copy(), np.append((x - old)[tail], 0)
        if step.any():
            self.passes += 1
            gradient[head] += hessian.to_head(step, rows)[: len(head)]
        x[head] = self._minimise_head(old[head], gradient[head])
        step = np.zeros(len(hessian.matrix))
        step[: len(head)] = (x - old)[head]
        gradient[head] += (hessian.matrix @ step)[: len(head)]
        self.passes += 1
        gradient[tail] += hessian.to_tail(step, rows)[:-1]
        self._reached = x, gradient
        return self._reached

    def descend_on_support(self, gradient: Array, accuracy: float) -> None:
        super().descend_on_support(gradient, accuracy)
        if self.n_blocked == BLOCKED_SOLVES:
            self.accelerate(min(int(RUN_SHARE * (self._spent + self.passes)), MAX_RUN))

    def support(self, gradient: Array) -> tuple[Support, Array]:
        support, slopes = super().support(gradient)
        in_tail = self._in_tail[support.indices] >= 0
        return Support(*(part[in_tail] for part in support)), slopes[in_tail]

    def metric(self, indices: Array, ridge: Array) -> Blocks:
        return self._dominant.blocks(indices, self.diagonal[indices] + ridge)

    def operators(self, indices: Array, ridge: Array) -> tuple[Operator, Operator]:
        assert self._active is not None
        if self._reached[1] is not self._gradient:
            self.moved_to(self.x)
        self._hessian.use_factor(*self._active.factor())
        places = self._in_tail[indices]

        def product(direction: Array) -> Array:
            self.passes += 2
            return self._hessian.product(self._tail_step(indices, direction))[places]

        return product, DiagonalPlusLowRank(self.metric(indices, ridge)).solve

    def hidden_crossings(self, indices: Array, step: Array) -> Crossings:
        """The head follows the tail only as far as its own breakpoints."""
        hessian, x = self._hessian, self.x[self._head]
        self.passes += 1
        pull = hessian.to_head(self._tail_step(indices, step), hessian.no_change())
        support = self._head_penalty.support(x, self.diagonal[self._head])
        reaction = -hessian.solve_head(pull)[support.indices]
        blocked, lengths = lengths_to_breakpoints(x[support.indices], reaction, support)
        inverses = hessian.inverse_diagonal(support.indices[blocked])
        return Crossings(lengths, reaction[blocked] ** 2 / inverses)

    def _tail_step(self, indices: Array, values: Array) -> Array:
        step = np.zeros(len(self._tail) + 1)
        step[self._in_tail[indices]] = values
        return step

    def _minimise_head(self, x: Array, gradient: Array) -> Array:
        """Overwrite x, which it returns, and `gradient`."""
        matrix, penalty = self._hessian.matrix, self._head_penalty
        if self._active is None:
            for _ in range(FIRST_SWEEPS):
                sweep_gram(penalty, x, np.arange(len(x), dtype=np.uint32), matrix, gradient)
            self._active = ActiveSet(matrix, penalty, x)
        self._active.descend(matrix, penalty, x, gradient)
        return x
