"""Moves columns that lie far from zero, such as Unix times, to zero. The intercept absorbs it."""

import numpy as np
import scipy.sparse as sp

from fastlr.matrix.columns import column_counts, select_rows
from fastlr.matrix.layouts import (
    CsrRows,
    DenseRows,
    Layout,
    OnesRows,
    dense_rows,
    frozen,
    n_entries,
    n_rows,
    sparse_rows,
    to_scipy,
)
from fastlr.runtime.types import Array

SAMPLE_ROWS = 33
FAR_FROM_ZERO = 100  # A column's size over its spread. The square of it is lost in a Gram matrix.


def find_shifts(X: Layout, weights: Array) -> Array | None:
    """Find the columns that are large beside their own spread, in rows sampled by weight."""
    if isinstance(X, OnesRows):
        return None
    totals = np.cumsum(weights)
    rows = np.searchsorted(totals, np.arange(SAMPLE_ROWS) / SAMPLE_ROWS * totals[-1], "right")
    if isinstance(X, DenseRows):
        columns, sample = np.arange(X.n_columns), X.values[rows]
    else:
        columns, sample = _shared_entries(X, rows)
    if not len(columns):
        return None
    low, middle, high = np.sort(sample, axis=0)[[2, SAMPLE_ROWS // 2, -3]].astype(np.float64)
    # A constant of ordinary size, such as a column of ones, is not worth a copy of X.
    far = np.abs(middle) > FAR_FROM_ZERO * np.where(high > low, high - low, 1.0)
    if far.any() and isinstance(X, CsrRows):
        counted = X if weights.all() else select_rows(X, np.flatnonzero(weights))
        far &= column_counts(counted)[columns] == n_rows(counted)
    if not far.any():
        return None
    shifts = np.zeros(X.n_columns)
    shifts[columns[far]] = middle[far]
    return shifts


def shift_columns(X: Layout, shifts: Array) -> Layout:
    if isinstance(X, DenseRows):
        return dense_rows(X.values - shifts)
    if isinstance(X, CsrRows) and (column_counts(X)[shifts != 0] == n_rows(X)).all():
        stored = slice(n_entries(X))
        return X._replace(values=frozen(X.values[stored] - shifts[X.indices[stored]]))
    # Some row without weight lacks an entry. A fold will score that row, so it gets one.
    shifted = to_scipy(X) - sp.csr_array(np.ones((n_rows(X), 1))) @ sp.csr_array(shifts[None])
    return sparse_rows(shifted.indptr, shifted.indices, shifted.data, X.n_columns)


def _shared_entries(X: CsrRows, rows: Array) -> tuple[Array, Array]:
    """Return the columns that all these rows store, and the rows' values in them."""
    starts = X.indptr[rows].astype(np.intp)
    lengths = X.indptr[rows + 1].astype(np.intp) - starts
    stored = np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
    stored = stored[np.argsort(X.indices[stored])]
    columns = X.indices[stored]
    last = len(rows) - 1
    firsts = np.flatnonzero(columns[last:] == columns[: max(len(columns) - last, 0)])
    return columns[firsts], X.values[stored[firsts + np.arange(len(rows))[:, None]]]
