"""A column model whose support is solved exactly, by sparse elimination: for one-hot data.

Under a weak penalty such a support is all but singular, and conjugate gradients crawl.
"""

import numpy as np

from fastlr.linalg.sparse_cholesky import Elimination
from fastlr.runtime.types import Array
from fastlr.solvers.cd.columns import ColumnModel
from fastlr.solvers.cd.model import first_zero

MAX_PINS = 200  # coefficients held at zero, beyond which a new factorisation is cheaper


class EliminatedModel(ColumnModel):
    exact = True
    failed = False  # whether a support proved too closely knit

    def descend_on_support(self, gradient: Array, accuracy: float) -> None:
        face, slopes, signs = self.support(gradient)
        features, ridge = face[~self.is_intercept[face]], self.penalty.l2
        factor = None
        if len(features) and not self.failed:
            X, [curvatures] = self._chosen.take(features).by_rows(), self._rows.curvatures
            intercept = len(features) < len(face)
            factor = Elimination.attempt(X, curvatures, np.append(ridge[features], 0), intercept)
        if factor is None:
            self.failed = True
            return super().descend_on_support(gradient, accuracy)
        target = _walk_face(factor, len(features) + 1, self.x[face], slopes, signs)
        if not self._move(self._chosen.take(face), face, target, slopes, ridge[face]):
            super().descend_on_support(gradient, accuracy)


def _walk_face(factor: Elimination, size: int, x: Array, slopes: Array, signs: Array) -> Array:
    """Go to the minimum. A coefficient that reaches zero is pinned there, in the inverse."""

    def solve(right: Array) -> Array:
        return factor.solve(np.append(right, np.zeros(size - len(x))))[: len(x)]

    goal, signs, pins = x - solve(slopes), signs.copy(), np.empty((MAX_PINS, len(x)))
    pinned: list[int] = []
    for count in range(MAX_PINS):
        x, k = first_zero(x, goal - x, signs)
        if k < 0:
            break
        response = solve(np.arange(len(x)) == k) - pins[:count, k] @ pins[:count]
        if not response[k] > 0:
            break
        pins[count] = response / np.sqrt(response[k])
        goal -= goal[k] / response[k] * response
        pinned.append(k)
        goal[pinned] = 0
    return x
