"""Finds the columns whose gradient may overcome their L1 penalty, without a pass over all of X.

The dual point's move is a scaling, a shift of all rows, and a rest of some length d. The first two
have a known effect on column j's gradient, and the rest adds at most d times the centred column's
norm. So a column is only read again once that bound has brought it near its penalty.
"""

import numpy as np

from fastlr.convergence.rounding import sum_rounding
from fastlr.matrix.column_subset import ColumnSubset
from fastlr.objective.penalty import Penalty
from fastlr.runtime.jit import inline, kernel
from fastlr.runtime.types import TINY, Array

LEAST_SCALE = 0.5  # Any positive scale is valid, and endless bounds must stay so.


class SafeScreening:
    """Bounds each coordinate's critical strength: the one that would just hold it at zero.

    `columns` has one for each coordinate: all of `[X, 1]` for the first score, then for the next.
    """

    def __init__(
        self, columns: ColumnSubset, penalty: Penalty, duals: Array, gradient: Array
    ) -> None:
        """`penalty` has strength 1. The `duals`, with a row for each score, give the `gradient`."""
        self._columns, self._penalty = columns, penalty
        (width, n_rows), l1 = duals.shape, penalty.l1
        of_one_score = columns.take(np.arange(len(l1) // width))
        sums, squares = np.tile(of_one_score.dots(np.ones((1, n_rows)), squares=True), width)
        spreads = squares * (1 + 4 * sum_rounding(n_rows)) - sums**2 / n_rows
        self.norms = np.sqrt(squares)
        sizes = self.norms, np.sqrt(spreads), np.abs(sums) / n_rows
        self.rates, self._by_rest, self._by_shift = np.where(l1 > 0, sizes / l1, 0.0)
        self._suspects = np.empty(len(self.norms), np.intp)
        self._duals, self._bounds = duals.copy(), penalty.critical_strengths(gradient)

    def ignore(self, places: Array) -> None:
        self._bounds[places] = -np.inf

    def resume(self, places: Array) -> None:
        self._bounds[places] = np.inf

    def above(self, strength: float, duals: Array) -> tuple[Array, Array]:
        """Return the coordinates whose critical strength is above this one, and their gradient."""
        rates = self._by_rest, self._by_shift
        count = _raise(self._bounds, *rates, self._duals, duals, strength, self._suspects)
        places = self._suspects[:count]
        gradient = self._columns.take(places).dots(duals).reshape(-1, 1)
        self._bounds[places] = self._penalty.take(places).critical_strengths(gradient)
        found = self._bounds[places] > strength
        return places[found], gradient[found, 0]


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
    count, size = 0, len(bounds) // len(duals)
    for c in range(len(duals)):
        scale, shift, rest = _split_move(last[c], duals[c])
        for j in range(np.uint64(c * size), np.uint64((c + 1) * size)):
            bounds[j] = scale * bounds[j] + rest * by_rest[j] + abs(shift) * by_shift[j]
            if bounds[j] > strength:
                suspects[count] = j
                count += 1
    return count


@inline
def _split_move(last: Array, duals: Array) -> tuple[float, float, float]:
    """Return the scale, the sum of the shifts and the rest's length, and update `last`."""
    product = squares = 0.0
    for i in range(len(duals)):
        product += duals[i] * last[i]
        squares += last[i] ** 2
    scale, shift = max(product / (squares + TINY), LEAST_SCALE), 0.0
    for i in range(len(duals)):
        shift += duals[i] - scale * last[i]
    squares = 0.0
    for i in range(len(duals)):
        squares += (duals[i] - scale * last[i] - shift / len(duals)) ** 2
        last[i] = duals[i]
    return scale, shift, np.sqrt(squares)
