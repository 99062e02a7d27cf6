"""Turns whatever holds X into a layout that no kernel can read out of bounds."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlr import memory
from fastlr.gate.values import LARGEST, as_floats, check_finite
from fastlr.jit import Array, kernel
from fastlr.matrix.layouts import Layout, dense_rows, frozen, sparse_rows

MAX_SIDE = 2**31 - 1  # rows or columns; the number of stored entries has no limit


def read_matrix(X: Any) -> Layout:
    """Check X and return it by rows. CSR and C-ordered float data is not copied."""
    if _is_sparse_frame(X):
        X = X.sparse.to_coo()
    if not sp.issparse(X):
        array = as_floats(X, "X", keep_float32=True)
        _check_shape(array.shape)
        layout = dense_rows(array)
        _check_values(layout.values.reshape(-1))
        return layout
    _check_shape(X.shape)
    indptr, indices, values = _canonical_parts(X)
    all_ones = _check_values(values)
    return sparse_rows(indptr, indices, None if all_ones else values, int(X.shape[1]))


def _is_sparse_frame(X: Any) -> bool:
    return (
        hasattr(X, "iloc")
        and X.ndim == 2
        and hasattr(X, "sparse")
        and all(dtype.fill_value == 0 for dtype in X.dtypes)
    )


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
    unusable, not_one = _survey_values(frozen(values))
    if unusable:
        check_finite(values, "X")
    return not not_one


def _canonical_parts(X: Any) -> tuple[Array, Array, Array]:
    """Return the parts of X as CSR without duplicates.

    SciPy's conversions trust their input and some change it, so they only see checked copies.
    """
    if X.format in ("csr", "csc"):
        n_major, n_minor = X.shape if X.format == "csr" else X.shape[::-1]
        indptr, indices, duplicates = _check_structure(X, n_major, n_minor)
        values = as_floats(X.data[: len(indices)], "X", keep_float32=not duplicates)
        if X.format == "csr" and not duplicates:
            return indptr, indices, values
        compressed = sp.csr_array if X.format == "csr" else sp.csc_array
        rows = compressed((values, indices, indptr), shape=X.shape).tocsr(copy=True)
        if duplicates:
            rows.sum_duplicates()
    else:
        try:
            entries = _checked_entries(X)
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise ValueError(f"X is not a valid {X.format.upper()} matrix: {error}") from None
        entries.data = as_floats(entries.data, "X")
        rows = entries.tocsr()
    return rows.indptr, rows.indices, rows.data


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


def _check_structure(X: Any, n_major: int, n_minor: int) -> tuple[Array, Array, bool]:
    """Return a compressed matrix's index arrays, and whether it stores any entry twice."""
    broken = f"X is not a valid {X.format.upper()} matrix:"
    indptr, indices = np.asarray(X.indptr), np.asarray(X.indices)
    if {indptr.dtype.kind, indices.dtype.kind} - {"i", "u"} or {indices.ndim, X.data.ndim} != {1}:
        raise ValueError(f"{broken} indptr and indices must be vectors of integers.")
    if indptr.dtype != indices.dtype or indices.dtype not in (np.int32, np.int64):
        indptr, indices = indptr.astype(np.int64), indices.astype(np.int64)
    if indptr.shape != (n_major + 1,):
        raise ValueError(f"{broken} indptr has {indptr.size} entries instead of {n_major + 1}.")
    if indptr[0] != 0 or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(f"{broken} indptr must start at 0 and never decrease.")
    if indptr[-1] > min(len(indices), len(X.data)):
        raise ValueError(f"{broken} indptr points past the end of indices or data.")
    indices = indices[: indptr[-1]]
    unsigned = frozen(indptr), frozen(indices)  # which makes a negative index a huge one
    largest, disorder = _survey_indices(*unsigned)
    if largest >= n_minor:
        outside = indices[(indices < 0) | (indices >= n_minor)][0]
        raise ValueError(f"{broken} index {outside} is out of range for shape {X.shape}.")
    seen = np.zeros(n_minor // 64 + 1 if disorder else 0, np.uint64)
    return indptr, indices, bool(disorder and _has_duplicates(*unsigned, seen))


@kernel
def _survey_values(values: Array) -> tuple[int, int]:
    unusable = not_one = 0
    for k in range(len(values)):
        unusable += not abs(values[k]) <= LARGEST
        not_one += values[k] != 1
    return unusable, not_one


@kernel
def _survey_indices(indptr: Array, indices: Array) -> tuple[Any, int]:
    """Return the largest index, and how often the indices within a row fail to increase."""
    largest, descents = np.uint64(indices[0] if len(indices) else 0), 0
    for k in range(len(indices) - 1):
        largest = max(largest, np.uint64(indices[k + 1]))
        descents += indices[k + 1] <= indices[k]
    for i in range(len(indptr) - 1):
        start = np.int64(indptr[i])
        if 0 < start < np.int64(indptr[i + 1]):
            descents -= indices[start] <= indices[start - 1]
    return largest, descents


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
