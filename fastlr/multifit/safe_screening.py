"""Finds the columns whose gradient may overcome their L1 penalty, without a pass over all of X.

The dual point's move is a scaling, a shift of all rows, and a rest of some length d. The first two
have a known effect on column j's gradient, and the rest adds at most d times the centred column's
norm. So a column is only read again once that bound has brought it near its penalty.
"""

import numpy as np

from fastlr.convergence.rounding import sum_rounding
from fastlr.matrix.column_subset import ColumnSubset
from fastlr.objective.problem import Problem
from fastlr.runtime.jit import kernel
from fastlr.runtime.types import TINY, Array

LEAST_SCALE = 0.5  # Any positive scale is valid, and endless bounds must stay so.


class SafeScreening:
    """Bounds each column's critical strength: the one that would just hold it at zero."""

    def __init__(
        self, problem: Problem, columns: ColumnSubset, duals: Array, gradient: Array
    ) -> None:
        """`problem` has the penalty of strength 1. The rows' `duals` give the `gradient`."""
        self._columns, self._penalty = columns, problem.penalty
        n_rows, l1 = len(duals), problem.penalty.l1
        sums, squares = columns.dots(np.ones((1, n_rows)), squares=True)
        spreads = squares * (1 + 4 * sum_rounding(n_rows)) - sums**2 / n_rows
        self.norms = np.sqrt(squares)
        sizes = self.norms, np.sqrt(spreads), np.abs(sums) / n_rows
        self.rates, self._by_rest, self._by_shift = np.where(l1 > 0, sizes / l1, 0.0)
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
        rates = self._by_rest, self._by_shift
        count = _raise(self._bounds, *rates, self._duals, duals, strength, self._suspects)
        features = self._suspects[:count]
        gradient = self._columns.take(features).dots(duals.T).reshape(-1, 1)
        self._bounds[features] = self._penalty.take(features).critical_strengths(gradient)
        found = self._bounds[features] > strength
        return features[found], gradient[found, 0]


@kernel
def _raise(
    bounds: Array,
    by_rest: Array,
    by_shift: Array,
    last: Array,
    duals: Array,
    strength: float,
    suspects: Array,
) -> int:
    """Raise the bounds for the move from `last` to `duals`, and list those above `strength`."""
    product = squares = 0.0
    for i in range(len(duals)):
        product += duals[i, 0] * last[i, 0]
        squares += last[i, 0] ** 2
    scale, shift = max(product / (squares + TINY), LEAST_SCALE), 0.0
    for i in range(len(duals)):
        shift += duals[i, 0] - scale * last[i, 0]
    squares = 0.0
    for i in range(len(duals)):
        squares += (duals[i, 0] - scale * last[i, 0] - shift / len(duals)) ** 2
        last[i, 0] = duals[i, 0]
    rest, count = np.sqrt(squares), 0
    for j in range(len(bounds)):
        bounds[j] = scale * bounds[j] + rest * by_rest[j] + abs(shift) * by_shift[j]
        if bounds[j] > strength:
            suspects[count] = j
            count += 1
    return count
