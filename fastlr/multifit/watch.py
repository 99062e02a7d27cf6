"""Finds the columns whose gradient may overcome their L1 penalty, without a pass over all of X.

When the rows' slopes move by a distance d, column j's gradient changes by at most `|x_j| d`.
So a column is only read again once that allowance has brought it near its penalty.
"""

import numpy as np

from fastlr.matrix.column_subset import Chosen
from fastlr.matrix.products import row_norms
from fastlr.objective.problem import Problem
from fastlr.runtime.jit import kernel
from fastlr.runtime.types import Array


class Watch:
    """A column's *pull* is the strength that would just hold it at zero."""

    def __init__(
        self, problem: Problem, everything: Chosen, slopes: Array, gradient: Array
    ) -> None:
        """`problem` has the penalty of strength 1. The rows' `slopes` give the `gradient`."""
        self._everything, self._penalty = everything, problem.penalty
        l1, norms = problem.penalty.l1, np.sqrt(row_norms(everything.columns.packed))
        self._allowances = np.where(l1 > 0, norms / l1, 0.0)
        self._doubtful = np.empty(len(l1), np.intp)
        self._slopes, self._bounds = slopes.copy(), problem.penalty.pulls(gradient)[:, 0]
        if not problem.intercept:
            self.ignore(-1)

    def ignore(self, features: Array | int) -> None:
        self._bounds[features] = -np.inf

    def resume(self, features: Array) -> None:
        self._bounds[features] = np.inf

    def above(self, strength: float, slopes: Array) -> tuple[Array, Array]:
        """Return the watched columns that these slopes pull above `strength`, and their pulls."""
        count = _doubt(
            self._bounds, self._allowances, self._slopes, slopes, strength, self._doubtful
        )
        features = self._doubtful[:count]
        gradient = self._everything.take(features).dots(slopes.T).T
        self._bounds[features] = pulls = self._penalty.take(features).pulls(gradient)[:, 0]
        return features[pulls > strength], pulls[pulls > strength]


@kernel
def _doubt(
    bounds: Array, allowances: Array, last: Array, slopes: Array, strength: float, doubtful: Array
) -> int:
    """Raise the bounds for the move from `last` to `slopes`, and list those above `strength`."""
    squares = 0.0
    for i in range(len(slopes)):
        squares += (slopes[i, 0] - last[i, 0]) ** 2
        last[i, 0] = slopes[i, 0]
    distance, count = np.sqrt(squares), 0
    for j in range(len(bounds)):
        bounds[j] += distance * allowances[j]
        if bounds[j] > strength:
            doubtful[count] = j
            count += 1
    return count
