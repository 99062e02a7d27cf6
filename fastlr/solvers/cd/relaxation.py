"""A dual point that proves a weak L1 fit sooner than its own slopes can.

The certificate shrinks the whole dual point for the worst column's sake. Agmon's relaxation method
moves only the rows of the columns that exceed their penalty, so the gap follows the mean error of
the slopes, not the largest. Nor does it wait for coefficients to cross a flat valley.
"""

from collections.abc import Callable

import numpy as np

from fastlr.convergence import dual_rows
from fastlr.convergence.estimates import estimate_gap
from fastlr.objective.penalty import Penalty
from fastlr.objective.point import Point
from fastlr.runtime.types import TINY, Array
from fastlr.solvers.cd.columns import ColumnSubproblem

OVER_RELAXATION = 1.7  # Each move goes this many times as far as its column needs, to leave room.
NEAR = 0.9  # A column whose gradient is below this share of its penalty will stay within it.
MARGIN = 0.15  # The room that is left under each penalty may use up this share of the gap.
CHECK_EVERY = 8  # sweeps


def relaxed_duals(
    point: Point, tol: float, max_sweeps: int, arrange: Callable[[Array], Array]
) -> tuple[Array | None, float]:
    """Return duals if only they would prove `tol`, and about what gap is left."""
    problem, goal = point.problem, tol * point.value
    l1, table, gradient = problem.penalty.l1[:, None], point.table, point.loss_gradient
    if (own_gap := estimate_gap(problem.penalty, table, gradient[:-1], point.value)) <= goal:
        return None, own_gap

    near = (np.abs(gradient) >= NEAR * l1) | (table != 0)
    near[-1] = problem.intercept
    share = MARGIN * min(goal / (problem.penalty.value(table) + TINY), tol**0.5)
    relaxation = _Relaxation(point, np.flatnonzero(near), share)
    order = np.arange(len(relaxation.x), dtype=np.uint32)
    for _ in range(max_sweeps // CHECK_EVERY):
        for _ in range(CHECK_EVERY):
            relaxation.sweep(arrange(order))
        if (gap := relaxation.gap()) <= goal:
            return relaxation.duals(), gap
    return None, own_gap


class _Relaxation(ColumnSubproblem):
    """A sweep from zero coefficients projects the duals onto each column's constraint in turn."""

    def __init__(self, point: Point, positions: Array, margin: float) -> None:
        super().__init__(point, positions, np.inf, 0.0, 0.0)
        self._true_penalty = l1, l2, lower, upper = self.penalty
        # A column with a bound on one side has no constraint on that side.
        lower, upper = (np.where(np.isinf(side), side, 0.0) for side in (lower, upper))
        self.penalty = Penalty(l1 * (1 - margin), l2, lower, upper)
        self.diagonal /= OVER_RELAXATION
        self._spreads /= OVER_RELAXATION

    def sweep(self, order: Array) -> float:
        self.x[:] = 0
        return self._sweep(order)

    def gap(self) -> float:
        features = np.flatnonzero(~self.is_intercept)
        table, gradient = self.origin[features, None], self.gradient()[features, None]
        return estimate_gap(self._true_penalty.take(features), table, gradient, self.point.value)

    def duals(self) -> Array:
        changes = np.ascontiguousarray((self._rows.curved / (self._rows.curvatures + TINY)).T)
        loss = self.point.problem.loss
        moved = self.point.zip(changes).apply(
            lambda pair: dual_rows.move(dual_rows.own_slopes(pair[0]), pair[1], loss).duals
        )
        return np.concatenate(moved.parts)
