"""Finds the columns whose gradient may overcome their L1 penalty, without a pass over all of X.

When the dual point moves by a distance d, column j's gradient changes by at most `|x_j| d`. So a
column is only read again once that bound has brought it near its penalty.
"""

import numpy as np

from fastlr.matrix.column_subset import ColumnSubset
from fastlr.matrix.products import row_norms
from fastlr.objective.problem import Problem
from fastlr.runtime.jit import kernel
from fastlr.runtime.types import Array


class SafeScreening:
    """Bounds each column's critical strength: the one that would just hold it at zero."""

    def __init__(
        self, problem: Problem, columns: ColumnSubset, duals: Array, gradient: Array
    ) -> None:
        """`problem` has the penalty of strength 1. The rows' `duals` give the `gradient`."""
        self._columns, self._penalty = columns, problem.penalty
        self.norms = np.sqrt(row_norms(columns.columns.packed))
        self.rates = np.where(problem.penalty.l1 > 0, self.norms / problem.penalty.l1, 0.0)
        self._suspects = np.empty(len(self.norms), np.intp)
        self._duals, self._bounds = duals.copy(), problem.penalty.critical_strengths(gradient)
        if not problem.intercept:
            self.ignore(-1)

    def ignore(self, features: Array | int) -> None:
        self._bounds[features] = -np.inf

    def resume(self, features: Array) -> None:
        self._bounds[features] = np.inf

    def above(self, strength: float, duals: Array) -> tuple[Array, Array]:
        """Return the columns whose critical strength is above this one, and their gradient."""
        count = _raise(self._bounds, self.rates, self._duals, duals, strength, self._suspects)
        features = self._suspects[:count]
        gradient = self._columns.take(features).dots(duals.T).reshape(-1, 1)
        self._bounds[features] = self._penalty.take(features).critical_strengths(gradient)
        found = self._bounds[features] > strength
        return features[found], gradient[found, 0]


@kernel
def _raise(
    bounds: Array, rates: Array, last: Array, duals: Array, strength: float, suspects: Array
) -> int:
    """Raise the bounds for the move from `last` to `duals`, and list those above `strength`."""
    squares = 0.0
    for i in range(len(duals)):
        squares += (duals[i, 0] - last[i, 0]) ** 2
        last[i, 0] = duals[i, 0]
    distance, count = np.sqrt(squares), 0
    for j in range(len(bounds)):
        bounds[j] += distance * rates[j]
        if bounds[j] > strength:
            suspects[count] = j
            count += 1
    return count
