"""How the solvers' coefficients relate to the caller's X, y and weights."""

from typing import Any, NamedTuple

import numpy as np

from fastlr.runtime.types import Array
from fastlr.validation.values import check_finite, densified

# The intercept of a class without weight. Its rivals' scores have no lower bound, so it is far
# below any that real data gives, and yet finite in float32.
ABSENT = -1e30


class Units(NamedTuple):
    n_features: int
    columns: Array | slice = slice(None)  # the features that the table has rows for
    shifts: Array | None = None  # subtracted from those columns
    target_shift: float = 0.0  # subtracted from y
    weight_scale: float = 1.0  # The weights and the penalty were divided by this.
    present: Array | None = None  # the classes that the table has columns for, unless it has all

    def to_caller(self, table: Array) -> tuple[Array, Any]:
        """Return `coef` and `intercept`: a vector and a number, or a row and a number per class."""
        coef = np.zeros((table.shape[1], self.n_features))
        coef[:, self.columns] = table[:-1].T
        intercept = table[-1] + self._intercept_change(table)
        if len(coef) == 1:
            return coef[0], float(intercept[0])
        intercept -= intercept.mean()
        if self.present is None:
            return coef, intercept
        places = np.cumsum(self.present) - 1
        intercept = np.where(self.present, intercept[places], ABSENT)
        return coef[places] * self.present[:, None], intercept

    def to_table(self, coef: Any, intercept: Any, width: int) -> Array:
        coef = np.atleast_2d(np.asarray(densified(coef), np.float64))
        present = np.ones(width, bool) if self.present is None else self.present
        if coef.shape != (len(present), self.n_features):
            raise ValueError(
                f"start has coefficients of shape {coef.shape}, but this problem needs "
                f"{(len(present), self.n_features)}: the classes or the features have changed."
            )
        table = np.vstack([coef[:, self.columns].T, np.broadcast_to(intercept, len(present))])
        table = table.compress(present, axis=1)
        check_finite(table, "start")
        table[-1] -= self._intercept_change(table)
        return np.ascontiguousarray(table)

    def feature_numbers(self, rows: Any) -> Any:
        """Return the caller's numbers for these rows of the table."""
        return rows if isinstance(self.columns, slice) else self.columns[rows]

    def _intercept_change(self, table: Array) -> Any:
        return self.target_shift - (0 if self.shifts is None else self.shifts @ table[:-1])
