"""A nearly exact preconditioner for a weak L2 penalty on short sparse rows, and when it pays.

Such a fit leaves most rows far from the boundary, with little curvature beside the penalty's. The
Hessian of the other rows is sparse enough to factor.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastlr.linalg.sparse_cholesky import (
    SparseCholesky,
    sparse_cholesky_cost,
    suits_sparse_cholesky,
)
from fastlr.matrix.columns import column_counts, select_rows
from fastlr.matrix.layouts import Layout
from fastlr.matrix.products import column_moments, row_norms
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime import costs
from fastlr.runtime.types import Array

LEAST_CONDITION = 3.0  # A row is kept if its curvature is this many times the penalty's.
LEAST_SHARE = 0.5  # The kept rows must hold this share of all curvature.
SURVEY_PASSES = 20  # It takes so many just to see what a factorisation would cost.
OUTLOOK = 4  # The forecast is trusted up to this multiple of the work so far.


def can_truncate(problem: Problem) -> bool:
    return problem.strongly_convex and suits_sparse_cholesky(problem)


class TruncatedHessian:
    def __init__(self, point: Point) -> None:
        self._point, self._problem = point, point.problem

    @cached_property
    def cost(self) -> float:
        """That of a factorisation, or infinity if it would be of no use."""
        X, curvatures = self._rows
        if not curvatures.sum() > LEAST_SHARE * self._point.per_row("curvatures").sum():
            return math.inf
        survey = SURVEY_PASSES * self._problem.pass_cost
        return survey + sparse_cholesky_cost(column_counts(X), len(curvatures))

    def factor(self) -> SparseCholesky | None:
        if self.cost == math.inf:
            return None
        # A column that lies mostly in the other rows keeps half of its diagonal.
        missing = self._point.moments.diagonal / 2 - column_moments(*self._rows)[:, 1]
        ridge = self._problem.penalty.l2 + np.maximum(missing, 0)
        return SparseCholesky.attempt(*self._rows, ridge, self._problem.intercept)

    @cached_property
    def _rows(self) -> tuple[Layout, Array]:
        X, curvatures = self._problem.samples.X, self._point.per_row("curvatures")[:, 0]
        conditions = curvatures * row_norms(X, 1 / self._problem.penalty.l2)
        rows = np.flatnonzero(conditions > LEAST_CONDITION)
        return select_rows(X, rows), curvatures[rows]


class SparsePreconditioner:
    """Keeps the last factorisation, and renews it when conjugate gradients would take longer."""

    def __init__(self, problem: Problem, possible: bool, due: bool) -> None:
        self._factor: SparseCholesky | None = None
        self._possible, self._due, self._product_cost = possible, due, 2 * problem.pass_cost
        self._spent, self._first_gap = 0.0, 0.0
        self._least_spent = SURVEY_PASSES * problem.pass_cost

    def begin(self, point: Point) -> SparseCholesky | None:
        """Return the factorisation to use for the model at `point`."""
        self._hessian = TruncatedHessian(point)
        if self._due:
            self._factor, self._due = self._hessian.factor(), False
            self._possible = self._factor is not None
            self._spent = self._first_gap = 0.0
            self._least_spent *= 1.5  # Factoring may not be the cure.
        return self._factor

    def note_gap(self, gap: float) -> None:
        """Progress is measured from the first gap since the last factorisation."""
        self._first_gap = self._first_gap or gap

    def is_due(self, gap: Callable[[], float], goal: float) -> bool:
        """Count a product, and return whether to end the model so that the next is factored."""
        self._spent += self._product_cost * (2 if self._factor else 1)
        spent = self._spent
        if self._possible and spent >= self._least_spent and OUTLOOK * spent >= self._hessian.cost:
            to_do, done = np.diff(np.log([goal, gap(), self._first_gap]))
            forecast = spent * to_do / done if done > 0 else math.inf
            self._due = costs.should_factor(self._hessian.cost, forecast)
        return self._due
