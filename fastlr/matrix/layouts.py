"""The ways a matrix is stored, behind the few operations that kernels need of a row.

Index arrays are unsigned, which spares Numba a test for negative indices at every entry. All
arrays are read-only views: the caller's data is safe, and each kernel compiles once per layout.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastlr.runtime.jit import generic, prefetch
from fastlr.runtime.types import Array


class CsrRows(NamedTuple):
    """Compressed sparse rows, in any column order, without duplicates."""

    indptr: Array
    indices: Array
    values: Array
    n_columns: int

    def is_dense(self) -> bool:
        return False

    def span(self, i: int) -> tuple[Any, Any]:
        return np.uint64(self.indptr[i]), np.uint64(self.indptr[i + 1])

    def entry(self, i: int, k: int) -> tuple[Any, Any]:
        return np.uint64(self.indices[k]), np.float64(self.values[k])

    def prefetch_span(self, i: int) -> None:
        prefetch(self.indptr, i)

    def prefetch_entry(self, i: int, k: int) -> None:
        prefetch(self.indices, k)
        prefetch(self.values, k)


class OnesRows(NamedTuple):
    """Compressed sparse rows whose stored values are all 1, as in one-hot data."""

    indptr: Array
    indices: Array
    n_columns: int

    def is_dense(self) -> bool:
        return False

    def span(self, i: int) -> tuple[Any, Any]:
        return np.uint64(self.indptr[i]), np.uint64(self.indptr[i + 1])

    def entry(self, i: int, k: int) -> tuple[Any, Any]:
        return np.uint64(self.indices[k]), 1.0

    def prefetch_span(self, i: int) -> None:
        prefetch(self.indptr, i)

    def prefetch_entry(self, i: int, k: int) -> None:
        prefetch(self.indices, k)


class DenseRows(NamedTuple):
    """A C-ordered array."""

    values: Array
    n_columns: int

    def is_dense(self) -> bool:
        return True

    def span(self, i: int) -> tuple[Any, Any]:
        return np.uint64(0), np.uint64(self.n_columns)

    def entry(self, i: int, k: int) -> tuple[Any, Any]:
        return k, np.float64(self.values[i, k])

    def prefetch_span(self, i: int) -> None:
        pass

    def prefetch_entry(self, i: int, k: int) -> None:
        prefetch(self.values, np.int64(i) * self.n_columns + np.int64(k))


class RoundedRows(DenseRows):
    """A float32 array whose products may be summed in float32. No certificate rests on one."""


type Layout = CsrRows | OnesRows | DenseRows


@generic
def is_dense(X: Layout) -> bool:
    return X.is_dense()


@generic
def span(X: Layout, i: int) -> tuple[Any, Any]:
    """Return the range of `k` for which `entry(X, i, k)` walks row i."""
    return X.span(i)


@generic
def entry(X: Layout, i: int, k: Any) -> tuple[Any, Any]:
    """Return the column and the value of one stored entry."""
    return X.entry(i, k)


@generic
def prefetch_span(X: Layout, i: int) -> None:
    X.prefetch_span(i)


@generic
def prefetch_entry(X: Layout, i: int, k: int) -> None:
    X.prefetch_entry(i, k)


def frozen(array: Array) -> Array:
    """Return a read-only contiguous view, unsigned if the array holds indices."""
    array = np.ascontiguousarray(array)
    view = array.view(f"u{array.itemsize}" if array.dtype.kind == "i" else array.dtype)
    view.flags.writeable = False
    return view


def sparse_rows(indptr: Array, indices: Array, values: Array | None, n_columns: int) -> Layout:
    """Wrap the parts of a CSR matrix; `values=None` means all ones."""
    if values is None:
        return OnesRows(frozen(indptr), frozen(indices), n_columns)
    return CsrRows(frozen(indptr), frozen(indices), frozen(values), n_columns)


def dense_rows(values: Array) -> DenseRows:
    return DenseRows(frozen(values), values.shape[1])


def identity(X: Layout) -> tuple[int, ...]:
    """Return what is equal for two views of the same rows."""
    arrays = (part for part in X if isinstance(part, np.ndarray))
    return n_rows(X), isinstance(X, RoundedRows), *(each.ctypes.data for each in arrays)


def n_rows(X: Layout) -> int:
    return len(X.values) if isinstance(X, DenseRows) else len(X.indptr) - 1


def n_entries(X: Layout) -> int:
    return X.values.size if isinstance(X, DenseRows) else int(X.indptr[-1] - X.indptr[0])


def row_lengths(X: Layout) -> Array:
    return np.full(n_rows(X), X.n_columns) if isinstance(X, DenseRows) else np.diff(X.indptr)


def slice_rows(X: Layout, rows: slice) -> Layout:
    """Return a view of consecutive rows."""
    if isinstance(X, DenseRows):
        return X._replace(values=X.values[rows])
    return X._replace(indptr=X.indptr[rows.start : rows.stop + 1])


def split_rows(X: Layout, parts: int) -> list[slice]:
    """Cut the rows into consecutive runs with about equally many entries."""
    n = n_rows(X)
    if isinstance(X, DenseRows) or parts == 1:
        cuts = [n * part // parts for part in range(1, parts)]
    else:
        marks = np.linspace(X.indptr[0], X.indptr[-1], parts + 1)[1:-1]
        cuts = np.searchsorted(X.indptr, marks.astype(X.indptr.dtype)).tolist()
    return [slice(start, stop) for start, stop in zip([0, *cuts], [*cuts, n], strict=True)]


def row_parts(X: Layout, parts: int) -> list[Layout]:
    """Return views of the runs that `split_rows` cuts."""
    return [slice_rows(X, rows) for rows in split_rows(X, parts)]


def to_scipy(X: Layout) -> Any:
    """Return the matrix as an array or a `csr_array`, sharing its values."""
    if isinstance(X, DenseRows):
        return X.values
    stored = slice(int(X.indptr[0]), int(X.indptr[-1]))
    values = X.values[stored] if isinstance(X, CsrRows) else np.ones(n_entries(X))
    indices, indptr = (
        a.view(f"i{a.itemsize}") if a.itemsize > 2 else a.astype(np.int32)
        for a in (X.indices[stored], X.indptr - X.indptr[0])
    )
    return sp.csr_array((values, indices, indptr), shape=(n_rows(X), X.n_columns))


def to_dense(X: Layout) -> Array:
    """Return the matrix as a float64 array, which may be a read-only view."""
    values = X.values if isinstance(X, DenseRows) else to_scipy(X).toarray()
    return values.astype(np.float64, copy=False)
