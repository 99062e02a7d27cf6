"""Work on chosen columns of a matrix that is stored by rows."""

from typing import Any

import numpy as np

from fastlr.jit import Array, kernel
from fastlr.matrix.layouts import (
    CsrRows,
    DenseRows,
    Layout,
    OnesRows,
    dense_rows,
    entry,
    frozen,
    n_entries,
    n_rows,
    slice_rows,
    span,
    sparse_rows,
    split_rows,
)
from fastlr.threads import Pool


def column_counts(X: Layout) -> Array:
    """Return how many entries each column stores."""
    if isinstance(X, DenseRows):
        return np.full(X.n_columns, n_rows(X), np.uint32)
    counts = np.zeros(X.n_columns, np.uint32)
    _count(X.indices[X.indptr[0] : X.indptr[-1]], counts)
    return counts


def select_columns(X: Layout, columns: Array) -> Layout:
    """Return `X[:, columns]`, for increasing `columns`."""
    if len(columns) == X.n_columns:
        return X
    if isinstance(X, DenseRows):
        return dense_rows(X.values.take(columns, axis=1))
    # Pages that are never written cost nothing, so there is no need to count first.
    indptr = np.zeros(len(X.indptr), X.indptr.dtype)
    indices, values = _storage(X, n_entries(X) + 1)
    _select(X, _positions(X, columns), indptr, indices, values)
    return sparse_rows(indptr, indices, values, len(columns))


def drop_empty_columns(X: CsrRows | OnesRows) -> tuple[Layout, Array | slice]:
    """If most columns are empty, as with hashed features, return the others and their numbers."""
    used = np.zeros(X.n_columns, bool)
    _mark(X.indices, used)
    used[0] = True  # a matrix keeps at least one column
    if 2 * np.count_nonzero(used) > X.n_columns:
        return X, slice(None)
    columns = np.flatnonzero(used)
    numbers = np.empty(X.n_columns, X.indices.dtype)
    numbers[columns] = np.arange(len(columns))
    return X._replace(indices=frozen(numbers[X.indices]), n_columns=len(columns)), columns


class ColumnPacker:
    """Copies chosen columns of X into the rows of a new matrix, a run of X's rows per thread."""

    def __init__(self, X: Layout, pool: Pool) -> None:
        self._X, self._pool = X, pool
        self._runs = split_rows(X, pool.size)
        self._run_counts = pool.map(lambda rows: column_counts(slice_rows(X, rows)), self._runs)
        self.counts: Array = sum(self._run_counts[1:], self._run_counts[0])

    def pack(self, columns: Array) -> Layout:
        """Return `[X[:, columns], 1].T`."""
        X, n = self._X, n_rows(self._X)
        if isinstance(X, DenseRows):
            packed = np.ones((len(columns) + 1, n), X.values.dtype)
            for start in range(0, n, 256):  # in blocks, to transpose within the cache
                rows = slice(start, start + 256)
                packed[:-1, rows] = X.values[rows].take(columns, axis=1).T
            return dense_rows(packed)
        indptr = np.cumsum(np.concatenate([[0], self.counts[columns], [n]]), dtype=np.uint64)
        indices, values = _storage(X, int(indptr[-1]))
        indices[-n:] = np.arange(n)
        if values is not None:
            values[-n:] = 1
        positions = _positions(X, columns)
        counts = [counts[columns] for counts in self._run_counts]
        cursors = np.cumsum([indptr[:-2], *counts[:-1]], axis=0, dtype=np.uint64)

        def transpose(run: int) -> None:
            rows = self._runs[run]
            _transpose(X, rows.start, rows.stop, positions, cursors[run], indices, values)

        self._pool.map(transpose, range(len(self._runs)))
        return sparse_rows(indptr, indices, values, n)


def _positions(X: Layout, columns: Array) -> Array:
    """Map each column to its place in `columns`, counted from 1, or to 0."""
    positions = np.zeros(X.n_columns, np.uint32)
    positions[columns] = np.arange(1, len(columns) + 1)
    return positions


def _storage(X: Layout, size: int) -> tuple[Array, Any]:
    values = np.empty(size, X.values.dtype) if isinstance(X, CsrRows) else None
    return np.empty(size, np.uint32), values


@kernel
def _count(indices: Array, counts: Array) -> None:
    for k in range(len(indices)):
        counts[indices[k]] += 1


@kernel
def _select(X: Layout, positions: Array, indptr: Array, indices: Array, values: Any) -> None:
    size = np.uint64(0)
    for i in range(len(indptr) - 1):
        start, stop = span(X, i)
        for k in range(start, stop):
            j, x = entry(X, i, k)
            # Always write and sometimes advance: a branch here would be mispredicted.
            indices[size] = positions[j] - np.uint32(1)
            if values is not None:
                values[size] = x
            size += np.uint64(positions[j] != 0)
        indptr[i + 1] = size


@kernel
def _transpose(
    X: Layout, first: int, last: int, positions: Array, cursors: Array, indices: Array, values: Any
) -> None:
    for i in range(first, last):
        start, stop = span(X, i)
        for k in range(start, stop):
            j, x = entry(X, i, k)
            if positions[j]:
                column = np.uint64(positions[j]) - np.uint64(1)
                at = cursors[column]
                cursors[column] = at + np.uint64(1)
                indices[at] = i
                if values is not None:
                    values[at] = x


@kernel
def _mark(indices: Array, used: Array) -> None:
    for k in range(len(indices)):
        used[indices[k]] = True
