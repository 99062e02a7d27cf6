"""Penalised least squares from sums of products alone.

They cost one Gram matrix, and no further pass over X for any number of penalties or targets.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastlr.convergence.bounds import EPSILON, LEAST_BALANCED, error_above, gap
from fastlr.convergence.iterate import Iterate, Settings
from fastlr.linalg.active_set import Face
from fastlr.matrix.products import gram, multiply_transposed
from fastlr.objective.penalty import Penalty
from fastlr.objective.point import FEW_COLUMNS, Point
from fastlr.objective.problem import EXACT_FIT, Problem
from fastlr.runtime import memory
from fastlr.runtime.jit import CALL_COST
from fastlr.runtime.types import Array

ENTRIES_PER_CELL = 8  # the least for a large Gram matrix to be small beside X
PASSES_SAVED = 5  # in each fit
POLISHED = 1e-10  # an error at which the coefficients, too, have most of their digits


def pays(problem: Problem, n_fits: int) -> bool:
    size = problem.shape[0]
    return (
        problem.quadratic
        and not problem.on_cluster
        and not problem.has_free_features  # their size, and so the rounding, has no bound
        and (size <= FEW_COLUMNS or problem.n_entries >= ENTRIES_PER_CELL * size**2)
        and problem.gram_cost + size**3
        <= PASSES_SAVED * n_fits * (problem.n_entries + 2 * CALL_COST)
        and memory.fits((3 + problem.pool.size) * size**2)
    )


def method_name(problem: Problem) -> str:
    """Return the named solver that takes the same step."""
    return "newton-cholesky" if problem.smooth else "cd"


def from_covariances(start: Point, settings: Settings) -> Iterator[Iterate]:
    """One exact step, whatever the start. If rounding leaves doubt, another solver finishes."""
    problem = start.problem
    table, value, error = Covariances(problem).solve(problem.penalty)
    if error <= min(POLISHED, settings.tol):
        yield Iterate(Point(problem, table, value=value), floor=value / (1 + error))
    elif error < 1:
        yield Iterate(Point(problem, table), error, can_polish=True)


class Covariances:
    """The sums for the rows of `problem`, and for its own target or each column of `targets`."""

    def __init__(self, problem: Problem, targets: Array | None = None) -> None:
        X, y, weights, offset = problem.samples
        if targets is None:
            targets = y[:, None] - offset if len(offset) else y[:, None]
        products = problem.shards.sum(lambda rows: gram(rows.X, rows.weights[:, None]))
        self._gram = np.ascontiguousarray(products[:, :, 0])
        self._cross = np.ascontiguousarray(multiply_transposed(X, weights[:, None] * targets).T)
        self._squares = (weights @ np.square(targets)).tolist()
        if not problem.intercept:
            self._gram[-1] = self._gram[:, -1] = self._cross[:, -1] = 0
        self._norms = np.sqrt(self._gram.diagonal())
        self._least = LEAST_BALANCED * self._gram.diagonal()
        self._n_rows = len(y)
        self._target, self._x = 0, np.zeros(len(self._gram))
        self._face: Face | None = None

    def solve(self, penalty: Penalty, target: int = 0) -> tuple[Array, float, float]:
        """Return the table, the objective and its error, starting from this target's last."""
        if target != self._target:
            self._target, self._x, self._face = target, np.zeros_like(self._x), None
        x, cross, squares = self._x, self._cross[target], self._squares[target]
        if self._face is None or penalty.l2.any():
            self._face = Face(self._gram, penalty, x)
        self._face.descend(self._gram, penalty, x, self._gram @ x - cross)
        table, gradient = x[:, None].copy(), self._gram @ x - cross
        value = float(squares + x @ (gradient - cross)) / 2 + penalty.value(table)
        noise, doubt = rounding_errors(self._norms, self._n_rows, x, squares)
        # Under a penalty as small as the gradient's own rounding, the sums prove nothing.
        gradient[:-1] += np.copysign(noise * self._norms[:-1], gradient[:-1])
        floor = value - gap(penalty, table, gradient[:, None], value, self._least) - doubt
        return table, value, error_above(value, floor, EXACT_FIT * squares)


def rounding_errors(norms: Array, n_rows: int, table: Array, squares: Any) -> tuple[Any, Any]:
    """Return what rounding in the sums can hide: in a unit column's gradient, and in the objective.

    `norms` are those of the columns, and `squares` the sum of each target's squares.
    """
    size = norms @ np.abs(table) + np.sqrt(squares)
    noise = (len(table) + n_rows**0.5) * EPSILON * size
    return noise, noise * size
