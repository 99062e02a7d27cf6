"""Turns whatever holds X into a matrix that no kernel can read out of bounds.

Every X enters by `check_operand`, which is all that a prediction needs. A fit goes on through
`check_matrix`. SciPy's conversions trust their input, so they only see what has been checked.
"""

from copy import copy
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlr.matrix.layouts import DenseRows, Layout, dense_rows, frozen, sparse_rows
from fastlr.runtime import memory
from fastlr.runtime.jit import kernel
from fastlr.runtime.types import Array
from fastlr.validation import frames
from fastlr.validation.values import FLOATS, LARGEST, as_floats, check_finite

MAX_SIDE = 2**31 - 1  # The limit on rows and on columns. Stored entries have none.
_INTEGERS = np.dtype(np.int32), np.dtype(np.int64)


def check_operand(X: Any, order: str = "K") -> Any:
    """Return X as an array, or a sound CSR or CSC matrix, of floats that are as yet unchecked.

    An entry may be stored twice. `order` is that of a dense copy, should one be needed.
    """
    if frames.is_sparse_frame(X):
        X = frames.to_sparse(X)
    if not sp.issparse(X):
        array = as_floats(X, "X", keep_float32=True, order=order)
        _check_shape(array.shape)
        return array
    _check_shape(X.shape)
    try:
        X = _checked_compressed(X) if X.format in ("csr", "csc") else _checked_entries(X)
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        raise ValueError(f"X is not a valid {X.format.upper()} matrix: {error}") from None
    if X.data.dtype not in FLOATS:
        X = copy(X)
        X.data = as_floats(X.data, "X")
    return _compress(X) if X.format == "coo" else X


def check_matrix(X: Any) -> Layout:
    """Check X and return it by rows. CSR and C-ordered float data is not copied."""
    source, X = X, check_operand(X, "C")
    if isinstance(X, np.ndarray):
        layout = dense_rows(X)
        if _count_unusual(frozen(layout.values.reshape(-1)))[0]:
            _refuse_values(X, frames.column_labels(source))
        return layout
    X = _without_duplicates(X.tocsr())
    stored = slice(X.indptr[-1])
    values = None if _check_values(X.data[stored]) else X.data[stored]
    return sparse_rows(X.indptr, X.indices[stored], values, int(X.shape[1]))


def check_precisions(X: Any, layout: Layout) -> Array | float:
    """Return the machine epsilon of X as the caller held it: a number, or one for each column."""
    if frames.is_frame(X):
        return frames.column_precisions(X)
    if isinstance(getattr(X, "dtype", None), np.dtype):
        return frames.precision(X.dtype)
    assert isinstance(layout, DenseRows)  # Lists and tensors are dense, and keep float32.
    return frames.precision(layout.values.dtype)


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must be a 2D array, but it has shape {shape}. Reshape your data with "
            "X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one sample."
        )
    for size, what in zip(shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(f"X has 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")
        if size > MAX_SIDE:
            raise ValueError(f"X has {size:,} {what}s, and the limit is {MAX_SIDE:,}.")
    memory.require(8 * shape[0], "Work on this many rows")


def _check_values(values: Array) -> bool:
    """Raise unless all values are finite and of a usable size. Return whether all are 1."""
    unusable, not_one = _count_unusual(frozen(values))
    if unusable:
        check_finite(values, "X")
    return not not_one


def _refuse_values(X: Array, labels: Array | None) -> None:
    """Raise for the values that are not finite or too large, naming the first such column."""
    if labels is None:
        check_finite(X, "X")
    else:
        for label, column in zip(labels, X.T, strict=True):
            check_finite(column, f"In column {label!r}, X")


def _checked_compressed(X: Any) -> Any:
    """Return a CSR or CSC matrix, with index arrays of a type that the kernels take."""
    n_major, n_minor = X.shape if X.format == "csr" else X.shape[::-1]
    indptr, indices = X.indptr, X.indices
    if {indptr.dtype.kind, indices.dtype.kind} - {"i", "u"} or not indices.ndim == X.data.ndim == 1:
        raise ValueError("indptr and indices must be vectors of integers.")
    if indptr.dtype != indices.dtype or indices.dtype not in _INTEGERS:
        X = copy(X)
        X.indptr, X.indices = indptr.astype(np.int64), indices.astype(np.int64)
    if indptr.shape != (n_major + 1,):
        raise ValueError(f"indptr has {indptr.size} entries instead of {n_major + 1}.")
    unsigned = frozen(X.indptr)  # A negative number becomes a huge one.
    if not _rises_from_zero(unsigned):
        raise ValueError("indptr must start at 0 and never decrease.")
    n_stored = int(unsigned[-1])
    if n_stored > min(len(indices), len(X.data)):
        raise ValueError("indptr points past the end of indices or data.")
    if _largest(frozen(X.indices), n_stored) >= n_minor:
        outside = indices[(indices < 0) | (indices >= n_minor)][0]
        raise ValueError(f"index {outside} is out of range for shape {X.shape}.")
    return X


def _checked_entries(X: Any) -> Any:
    """Return any other format as a new COO matrix. SciPy checks a matrix only as it is built."""
    if X.format == "bsr":
        X = sp.bsr_array((X.data, X.indices, X.indptr), shape=X.shape)
        X.check_format(full_check=True)
    elif X.format == "dia":
        X = sp.dia_array((X.data, X.offsets), shape=X.shape)
    elif X.format == "lil":
        lengths = list(map(len, X.rows))
        if len(lengths) != X.shape[0] or lengths != list(map(len, X.data)):
            raise ValueError("rows and data must hold lists of equal length, one for each row.")
    entries = X.tocoo()
    # The constructor checks the coordinates. The values stay out of it, as it refuses some dtypes.
    checked = sp.coo_array((np.empty(len(entries.data), bool), entries.coords), shape=X.shape)
    checked.data = entries.data
    return checked


def _compress(entries: Any) -> Any:
    """Return a new COO matrix as CSR or CSC. Sorting and summing would take ten times as long."""
    for axis, compressed in enumerate((sp.csr_array, sp.csc_array)):
        major, minor = entries.coords[axis], entries.coords[1 - axis]
        # Along a side that is longer than the entries, indptr would cost more than they do.
        if entries.shape[axis] <= len(major) <= MAX_SIDE:
            ends = np.zeros(entries.shape[axis] + 1, minor.dtype)
            if _mark_ends(frozen(major), ends[1:]):
                return compressed((entries.data, minor, np.maximum.accumulate(ends)), entries.shape)
    entries.has_canonical_format = True  # Otherwise SciPy would sort and sum.
    rows = entries.tocsr()
    return sp.csr_array((rows.data, rows.indices, rows.indptr), shape=rows.shape)


def _without_duplicates(X: Any) -> Any:
    structure = frozen(X.indptr), frozen(X.indices)
    if _is_sorted(*structure):
        return X
    if not _has_duplicates(*structure, np.zeros(X.shape[1] // 64 + 1, np.uint64)):
        return X
    rows = sp.csr_array((X.data, X.indices, X.indptr), X.shape, np.float64, copy=True)
    rows.sum_duplicates()
    return rows


@kernel
def _count_unusual(values: Array) -> tuple[int, int]:
    """Return how many values are too large or NaN, and how many are not 1."""
    unusable = not_one = 0
    for k in range(len(values)):
        unusable += not abs(values[k]) <= LARGEST
        not_one += values[k] != 1
    return unusable, not_one


@kernel
def _rises_from_zero(indptr: Array) -> bool:
    faults = indptr[0] != 0
    for i in range(len(indptr) - 1):
        faults |= indptr[i + 1] < indptr[i]
    return not faults


@kernel
def _largest(indices: Array, count: int) -> Any:
    largest = indices.dtype.type(0)
    for k in range(count):
        largest = max(largest, indices[k])
    return largest


@kernel
def _mark_ends(rows: Array, ends: Array) -> bool:
    """Note where each row's entries end, and return whether the rows come in order."""
    last = rows[0]
    for k in range(len(rows)):
        if rows[k] < last:
            return False
        last = rows[k]
        ends[last] = k + 1
    return True


@kernel
def _is_sorted(indptr: Array, indices: Array) -> bool:
    """Whether the indices within each row strictly increase."""
    descents = 0
    for k in range(np.int64(indptr[-1]) - 1):
        descents += indices[k + 1] <= indices[k]
    for i in range(len(indptr) - 1):
        start = np.int64(indptr[i])
        if 0 < start < np.int64(indptr[i + 1]):
            descents -= indices[start] <= indices[start - 1]
    return descents == 0


@kernel
def _has_duplicates(indptr: Array, indices: Array, seen: Array) -> bool:
    """`seen` has one bit for each column, and so stays in the cache on wide data."""
    for i in range(len(indptr) - 1):
        start, stop = np.uint64(indptr[i]), np.uint64(indptr[i + 1])
        repeated = np.uint64(0)
        for k in range(start, stop):
            word = np.uint64(indices[k]) >> np.uint64(6)
            bit = np.uint64(1) << (np.uint64(indices[k]) & np.uint64(63))
            repeated |= seen[word] & bit
            seen[word] |= bit
        if repeated:
            return True
        for k in range(start, stop):
            seen[np.uint64(indices[k]) >> np.uint64(6)] = 0
    return False
