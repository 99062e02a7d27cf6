"""A nearly exact preconditioner for a weak L2 penalty on short sparse rows, and when it pays.

Such a fit leaves most rows far from the boundary, with little curvature beside the penalty's. The
Hessian of the other, *stiff*, rows is sparse enough to factor.
"""

from collections.abc import Callable

import numpy as np

from fastlr.linalg.sparse_cholesky import Elimination, elimination_cost, has_short_rows
from fastlr.matrix.columns import column_counts, select_rows
from fastlr.matrix.layouts import Layout
from fastlr.matrix.products import column_moments, row_norms
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime.lazy import lazy
from fastlr.runtime.types import Array

STIFF = 3.0  # a row's curvature over the penalty's, along the row
LEAST_SHARE = 0.5  # of all curvature, that the stiff rows must hold
LEAST_PRODUCTS = 10  # it takes a few just to see what a factorisation would cost
OUTLOOK = 4  # the most products still to come, as a multiple of those so far


def can_factor(problem: Problem) -> bool:
    return problem.strongly_convex and has_short_rows(problem)


class StiffRows:
    def __init__(self, point: Point) -> None:
        self._point, self._problem = point, point.problem

    @lazy
    def products(self) -> float:
        """What a factorisation costs, in Hessian products; infinity if it would be of no use."""
        problem, (X, curvatures) = self._problem, self._rows
        one_product = 2 * problem.n_entries + 15 * problem.n_rows + 10 * problem.shape[0]
        if not curvatures.sum() > LEAST_SHARE * self._point.intercept_hessian().item():
            return np.inf
        return LEAST_PRODUCTS + elimination_cost(column_counts(X), len(curvatures)) / one_product

    def factor(self) -> Elimination | None:
        if self.products == np.inf:
            return None
        # A column that lies mostly in the other rows keeps half of its diagonal.
        means, spreads = self._point.moments
        kept = column_moments(*self._rows)[:, 1]
        ridge = self._problem.penalty.l2 + np.maximum(
            (spreads + means**2 * spreads[-1]) / 2 - kept, 0
        )
        return Elimination.attempt(*self._rows, ridge, self._problem.intercept)

    @lazy
    def _rows(self) -> tuple[Layout, Array]:
        X, curvatures = self._problem.samples.X, self._point.per_row("curvatures")[:, 0]
        rows = np.flatnonzero(curvatures * row_norms(X, 1 / self._problem.penalty.l2) > STIFF)
        return select_rows(X, rows), curvatures[rows]


class Factoring:
    """Keeps the last factorisation, and renews it when conjugate gradients would take longer."""

    def __init__(self, possible: bool) -> None:
        self._factor: Elimination | None = None
        self._possible, self._due = possible, False
        self._spent, self._least, self._first_gap = 0, float(LEAST_PRODUCTS), 0.0

    def begin(self, point: Point, gap: float) -> Elimination | None:
        """Return the factorisation to use for the model at `point`, whose gap this is."""
        self._rows, self._first_gap = StiffRows(point), self._first_gap or gap
        if self._due:
            self._factor, self._due = self._rows.factor(), False
            self._possible, self._spent, self._first_gap = self._factor is not None, 0, gap
            self._least *= 1.5  # in case factoring is not the cure
        return self._factor

    def is_due(self, gap: Callable[[], float], goal: float) -> bool:
        """Count a product, and return whether to end the model so that the next is factored."""
        self._spent += 2 if self._factor else 1
        slow = self._possible and self._spent >= self._least
        if slow and OUTLOOK * self._spent >= self._rows.products:
            done, to_do = np.diff(np.log([goal, gap(), self._first_gap]))[::-1]
            self._due = self._spent * to_do > self._rows.products * max(done, 0)
        return self._due
