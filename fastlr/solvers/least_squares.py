"""Least squares from its normal equations, for any number of penalties or targets.

They cost one Gram matrix, and no further pass over X.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastlr.convergence.certificate import Certificate, Dual, Primal, certify
from fastlr.convergence.iterate import Iterate, Settings
from fastlr.convergence.rounding import UNIT, intercept_rounding, sum_rounding
from fastlr.linalg.active_set import ActiveSet
from fastlr.linalg.cholesky import HessianFactor
from fastlr.matrix.layouts import slice_rows, split_rows
from fastlr.matrix.products import column_moments, multiply, multiply_transposed
from fastlr.objective.data import exact_fit
from fastlr.objective.penalty import Penalty
from fastlr.objective.point import FEW_COLUMNS, Point
from fastlr.objective.problem import Problem
from fastlr.runtime import costs
from fastlr.runtime.types import Array

ENTRIES_PER_CELL = 8  # With fewer, a large Gram matrix would not be small beside X.
PASSES_SAVED = 5  # in each fit
ACTIVE_SET_FACTORISATIONS = 30  # Finding the support costs about as much as so many.


class Solved(NamedTuple):
    table: Array
    value: float
    certificate: Certificate


def suits_normal_equations(problem: Problem) -> bool:
    """An unpenalised coefficient can be of any size, and so can its rounding in a Gram matrix."""
    return problem.loss.constant_hessian and not (problem.on_cluster or problem.has_unpenalised)


def normal_equations_pay(problem: Problem, n_fits: int) -> bool:
    size = problem.shape[0]
    small = size <= FEW_COLUMNS or problem.n_entries >= ENTRIES_PER_CELL * size**2
    if not (suits_normal_equations(problem) and small):
        return False
    cost = problem.data.sizes.gram_cost + ACTIVE_SET_FACTORISATIONS * costs.cholesky_cost(size)
    return costs.should_factor(cost, PASSES_SAVED * n_fits * 2 * problem.pass_cost)


def normal_equations_route(problem: Problem) -> str:
    return ("newton-cholesky" if problem.smooth else "cd") + "/normal-equations"


def normal_equations(start: Point, settings: Settings) -> Iterator[Iterate]:
    """Take one exact step, whatever the start. If rounding leaves doubt, another solver goes on."""
    problem, route = start.problem, normal_equations_route(start.problem)
    table, value, found = NormalEquations(problem, settings.tol).solve(problem.penalty)
    if found.passes(settings.tol):
        yield Iterate(Point(problem, table, value=value), certificate=found, route=route)
    elif np.isfinite(table).all():
        yield Iterate(Point(problem, table), found.error, can_polish=True, route=route)


class Targets:
    """Columns of targets for the rows of `problem`, each less its own entry of `shifts`."""

    def __init__(
        self, problem: Problem, tol: float, Y: Array | None = None, shifts: Array | None = None
    ) -> None:
        _, y, weights, offset = problem.samples
        if Y is None:
            Y = y[:, None] - offset if len(offset) else y[:, None]
        self._problem, self._tol, self._Y = problem, tol, Y
        self._shifts = np.zeros(Y.shape[1]) if shifts is None else shifts
        self._squares = np.einsum("i,it,it->t", weights, Y, Y)

    def certify_by_pass(self, tables: Array, factor: HessianFactor | None) -> list[Solved]:
        """Judge a column of `tables` for each target. Unpenalised features need the `factor`."""
        problem, penalty = self._problem, self._problem.penalty
        losses, gradients = self._evaluate(tables)
        X, _, weights, _ = problem.samples
        norms = np.sqrt(column_moments(X, weights)[:, 1])
        noise = sum_rounding(problem.n_rows) * np.outer(norms, np.sqrt(2 * losses))
        sizes = norms @ np.abs(tables) + np.sqrt(self._squares)
        score_errors = sum_rounding(problem.data.extremes.row_length) * sizes
        if factor is None or not factor.resolved:
            duals = [
                _balanced(problem, norms, None, *both)
                for both in zip(gradients.T, noise.T, strict=True)
            ]
        else:
            # The exact Newton step leaves the penalty's own slope. The factor gives its length.
            slopes = penalty.l2[:, None] * tables
            corrections = factor.decrements(gradients + slopes, noise)
            duals = [
                (-v[:-1, None], 0 * v[:-1], c) for v, c in zip(slopes.T, corrections, strict=True)
            ]
        found = []
        for k, dual in enumerate(duals):
            table = np.ascontiguousarray(tables[:, [k]])
            typical = exact_fit(self._Y[:, k], weights)
            found.append(
                self._judge(penalty, k, table, losses[k], dual, score_errors[k], 0, typical)
            )
        return found

    def refine(self, tables: Array, factor: HessianFactor) -> Array:
        """Take a Newton step for every target, with residuals from X itself."""
        _, gradients = self._evaluate(tables)
        return tables - factor.solve_columns(gradients + self._problem.penalty.l2[:, None] * tables)

    def _evaluate(self, tables: Array) -> tuple[Array, Array]:
        """Return each target's loss and its gradient."""
        problem, (X, _, weights, _) = self._problem, self._problem.samples

        def of_share(rows: slice) -> tuple[Array, Array]:
            share, residuals = slice_rows(X, rows), -self._Y[rows]
            if tables.any():
                residuals += multiply(share, tables)
            slopes = np.multiply(weights[rows, None], residuals, order="C")
            return np.einsum("it,it->t", slopes, residuals) / 2, multiply_transposed(share, slopes)

        shares = problem.pool.map(of_share, split_rows(X, problem.pool.size))
        losses, gradients = (np.sum(parts, axis=0) for parts in zip(*shares, strict=True))
        gradients[-1] *= problem.intercept
        return losses, gradients

    def _judge(
        self,
        penalty: Penalty,
        target: int,
        table: Array,
        loss: float,
        dual: tuple[Array, Array, float],
        score_error: float,
        loss_error: float,
        exact: float,
    ) -> Solved:
        """The dual point is the residuals, moved by the correction in `dual`."""
        problem, (gradient, noise, correction) = self._problem, dual
        intercept_error = intercept_rounding(problem, slice(None), table)
        intercept_error += UNIT * abs(self._shifts[target])
        if intercept_error:
            score_error += intercept_error * math.sqrt(problem.samples.weights.sum())
        value = float(loss) + penalty.value(table)
        primal = Primal(penalty, table, value, score_error, loss_error, exact)
        residuals = Dual(
            gradient, noise[:, None], lambda s: (1 - s) ** 2 * abs(loss), 0.0, correction
        )
        return Solved(table, value, certify(primal, residuals, self._tol))


class NormalEquations(Targets):
    def __init__(
        self, problem: Problem, tol: float, Y: Array | None = None, shifts: Array | None = None
    ) -> None:
        super().__init__(problem, tol, Y, shifts)
        null = Point(problem, np.zeros(problem.shape))
        self._gram = np.ascontiguousarray(null.hessian())
        if not problem.intercept:
            self._gram[-1] = self._gram[:, -1] = 0
        self._cross = np.ascontiguousarray(-self._evaluate(null.table)[1].T)
        self._norms = np.sqrt(self._gram.diagonal())
        self._target, self._x = -1, null.table[:, 0]
        self._active: ActiveSet | None = None

    def solve(self, penalty: Penalty, target: int = 0) -> Solved:
        """Start from this target's last solution."""
        if target != self._target:
            self._x = np.clip(0.0, penalty.lower, penalty.upper)
            self._target, self._active = target, None
        if self._active is None or penalty.l2.any():
            self._active = ActiveSet(self._gram, penalty, self._x)
        gradient = self._gram @ self._x - self._cross[target]
        self._active.descend(self._gram, penalty, self._x, gradient)
        return self._certified(penalty, target, self._x.copy())

    def solve_all(self, factor: HessianFactor) -> list[Solved]:
        tables = np.ascontiguousarray(factor.solve_columns(self._cross.T).T)
        return [self._certified(self._problem.penalty, k, x) for k, x in enumerate(tables)]

    def _certified(self, penalty: Penalty, target: int, x: Array) -> Solved:
        cross, squares = self._cross[target], self._squares[target]
        gradient = self._gram @ x - cross
        loss = (squares + x @ (gradient - cross)) / 2
        # By Cauchy and Schwarz, each sum of products is off by at most this share of two norms.
        share = sum_rounding(self._problem.n_rows + len(x))
        size = float(self._norms @ np.abs(x)) + math.sqrt(squares)
        noise = share * size * self._norms
        dual = _balanced(self._problem, self._norms, self._gram[-1], gradient, noise)
        return self._judge(penalty, target, x[:, None], loss, dual, 0.0, share * size**2, 0.0)


def _balanced(
    problem: Problem, norms: Array, sums: Array | None, gradient: Array, noise: Array
) -> tuple[Array, Array, float]:
    """Take the residuals' mean away. Return their gradient, its noise, and the length of the move.

    Without the columns' `sums`, the move only widens the noise.
    """
    if not problem.intercept:
        return np.ascontiguousarray(gradient[:-1, None]), noise[:-1].copy(), 0.0
    length = (abs(gradient[-1]) + noise[-1]) / norms[-1]
    if sums is None:
        noise = noise + length * norms
    else:
        gradient = gradient - gradient[-1] / sums[-1] * sums
        noise = noise + noise[-1] / norms[-1] * norms
    return np.ascontiguousarray(gradient[:-1, None]), noise[:-1], float(length)
