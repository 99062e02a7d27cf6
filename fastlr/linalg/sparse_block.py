"""A sparse LU factorisation of the Hessian over a few short columns, of one score or several."""

import numpy as np
import scipy.sparse as sp
lazy from scipy.sparse.linalg import splu

from fastlr.matrix.column_subset import ColumnSubset
from fastlr.matrix.layouts import to_scipy
from fastlr.runtime.types import EPSILON, TINY, Array

DAMPING = 1e-9  # This share of the diagonal is added, since short columns are often dependent.
CANCELLATION = 100 * EPSILON  # So is this share of the terms that cancel under softmax.


class SparseBlock:
    """`curvatures` has a row for each class, and `ridge` is added to the diagonal."""

    def __init__(self, subset: ColumnSubset, curvatures: Array, ridge: Array) -> None:
        entries = to_scipy(subset.copied()).tocoo()
        columns, rows, size = entries.row, entries.col, len(ridge)
        classes = subset.columns.classes[columns]
        values = entries.data * np.sqrt(curvatures[classes, rows])
        matrix = _gram(values, columns, classes * curvatures.shape[1] + rows, size)
        ridge = ridge + CANCELLATION * matrix.diagonal() + TINY
        if len(curvatures) > 1:
            shares = curvatures[classes, rows] / (curvatures.sum(axis=0)[rows] + TINY)
            matrix -= _gram(values * np.sqrt(shares), columns, rows, size)
        matrix += sp.diags_array(DAMPING * matrix.diagonal() + ridge)
        self._factor = splu(
            matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )

    def solve(self, right: Array) -> Array:
        return self._factor.solve(right)


def _gram(values: Array, columns: Array, rows: Array, size: int) -> sp.csr_array:
    transposed = sp.csr_array((values, (columns, rows)), shape=(size, rows.max(initial=0) + 1))
    return transposed @ transposed.T
