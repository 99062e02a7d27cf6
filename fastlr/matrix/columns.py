"""Work on chosen columns of a matrix that is stored by rows."""

import threading
from functools import cached_property
from typing import Any

import numpy as np

from fastlr.matrix.layouts import (
    CsrRows,
    DenseRows,
    Layout,
    OnesRows,
    RoundedRows,
    dense_rows,
    entry,
    frozen,
    n_entries,
    n_rows,
    row_parts,
    slice_rows,
    span,
    sparse_rows,
    split_rows,
    to_scipy,
)
from fastlr.matrix.products import (
    column_moments,
    largest_entry,
    multiply,
    multiply_transposed,
    row_norms,
)
from fastlr.matrix.rows import following, walk
from fastlr.runtime import lanes
from fastlr.runtime.jit import CHUNK_ENTRIES, count_bits, inline, kernel
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import Array

MAX_ROUNDED = 1e15  # The square of a larger value could overflow in a float32 sum.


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
    positions = np.zeros(X.n_columns, np.uint32)
    positions[columns] = np.arange(1, len(columns) + 1)
    return _compress(X, positions, len(columns))


def select_rows(X: Layout, rows: Array) -> Layout:
    """Return a copy of `X[rows]`."""
    if isinstance(X, DenseRows):
        return dense_rows(X.values.take(rows, axis=0))
    # The indices stand in for the values of an all-ones matrix, which would cost all its rows.
    part = to_scipy(X if isinstance(X, CsrRows) else CsrRows(*X[:2], X.indices, X.n_columns))[rows]
    values = part.data if isinstance(X, CsrRows) else None
    return sparse_rows(part.indptr, part.indices, values, X.n_columns)


def drop_zeros(X: DenseRows) -> Layout:
    """Return the non-zero entries as a sparse matrix."""
    return _compress(X, np.arange(1, X.n_columns + 1, dtype=np.uint32), X.n_columns)


def _compress(X: Layout, positions: Array, n_columns: int) -> Layout:
    """Keep the non-zeros of column j in column `positions[j] - 1`, or drop them if that is -1."""
    # Pages that are never written cost nothing, so there is no need to count first.
    room = n_entries(X) + 1
    indptr = np.zeros(n_rows(X) + 1, np.uint32 if room < 2**31 else np.uint64)
    indices = np.empty(room, np.uint32)
    values = None if isinstance(X, OnesRows) else np.empty(room, X.values.dtype)
    _select(X, positions, indptr, indices, values)
    stored = slice(int(indptr[-1]))
    return sparse_rows(
        indptr, indices[stored], None if values is None else values[stored], n_columns
    )


def drop_empty_columns(X: CsrRows | OnesRows) -> tuple[Layout, Array | slice]:
    """If most columns are empty, as with hashed features, return the others and their numbers."""
    used = np.zeros(X.n_columns // 64 + 1, np.uint64)  # a bit each, to stay in the cache
    used[0] = 1  # a matrix keeps at least one column
    _mark(X.indices, used)
    totals = np.cumsum(np.bitwise_count(used), dtype=np.uint32)
    if 2 * int(totals[-1]) > X.n_columns:
        return X, slice(None)
    indices, columns = np.empty_like(X.indices), np.zeros(totals[-1], np.intp)
    _renumber(X.indices, used, totals, indices, columns)
    return X._replace(indices=frozen(indices), n_columns=len(columns)), columns


class Compact:
    """A copy of X with narrow indices, whose columns are in order of frequency.

    A pass then finds most of its coefficients close together, in the cache. `features` has each
    column's number in the original, and last the intercept's.
    """

    def __init__(self, X: Layout, features: Array | slice, plain_norms: Array) -> None:
        self.X, self.features, self._plain_norms = X, features, plain_norms

    def norms(self, scales: Array, pool: Pool) -> Array:
        """Return `X**2 @ scales`."""
        if scales[:-1].min() == scales[:-1].max():
            return self._plain_norms * scales[0]
        if not lanes.in_lane():
            parts = row_parts(self.X, pool.size)
            return np.concatenate(pool.map(lambda part: row_norms(part, scales), parts))
        return multiply(self._squares, np.append(scales[:-1], 0)[:, None])[:, 0]

    def diagonal(self, curvatures: Array, pool: Pool) -> Array:
        """Return `curvatures @ [X, 1]**2`."""
        if not lanes.in_lane():
            runs = split_rows(self.X, pool.size)
            parts = [(slice_rows(self.X, rows), curvatures[rows]) for rows in runs]
            return np.sum(pool.map(lambda part: column_moments(*part)[:, 1], parts), axis=0)
        return multiply_transposed(self._squares, curvatures[:, None])[:, 0]

    @cached_property
    def _squares(self) -> Layout:
        """Lanes can share plain products with this, which repays its copy."""
        X = self.X
        return X if isinstance(X, OnesRows) else X._replace(values=frozen(np.square(X.values)))


def by_frequency(counts: Array) -> Array:
    """Return the places of these counts, from the largest down."""
    # NumPy sorts short integers by radix. The few counts that this leaves tied come first.
    order = np.argsort(~np.minimum(counts, 2**16 - 1).astype(np.uint16), kind="stable")
    tied = order[: np.count_nonzero(counts >= 2**16 - 1)]
    tied[:] = tied[np.argsort(~counts[tied], kind="stable")]
    return order


class ByColumns:
    """A copy of `[X, 1].T`, made on first use and then shared by all fits to the same matrix.

    Newton models need not be exact, so their `packed` copy is as small as possible.
    """

    def __init__(self, X: Layout) -> None:
        self._X, self._lock = X, threading.Lock()  # so that folds do not each make a copy
        self._packed: Layout | None = None
        self._exact: Layout | None = None
        self._counts: Array | None = None
        self._rounded: Layout | None = None
        self._compact: dict[bool, Compact] = {}

    def counts(self, pool: Pool | None = None) -> Array:
        if self._counts is None:
            X, pool = self._X, pool or Pool()
            parts = row_parts(X, pool.size)
            counts = np.sum(pool.map(column_counts, parts), axis=0, dtype=np.uint32)
            self._counts = np.append(counts, np.uint32(n_rows(X)))
        return self._counts

    @cached_property
    def largest_entry(self) -> float:
        return largest_entry(self._X)

    @cached_property
    def row_norms(self) -> Array:
        return row_norms(self._X)

    def uncopied(self) -> Compact:
        """Return X as it is, in place of a compact copy."""
        return Compact(self._X, slice(None), self.row_norms)

    def rounded(self) -> Layout | None:
        """Return a dense X in float32, if its values fit."""
        assert isinstance(self._X, DenseRows)
        with self._lock:
            if self._rounded is None and self.largest_entry < MAX_ROUNDED:
                values = frozen(self._X.values.astype(np.float32, copy=False))
                self._rounded = RoundedRows(values, self._X.n_columns)
        return self._rounded

    def compact(self, rounded: bool, pool: Pool) -> Compact:
        """Return a copy by rows, whose values may be `rounded` to float32."""
        if isinstance(self._X, DenseRows):
            return self.uncopied()
        with self._lock:
            if rounded not in self._compact:
                fits, norms = rounded and self.largest_entry < MAX_ROUNDED, self.row_norms
                copy, features = _compact(self._X, self.counts(pool), fits, pool)
                self._compact[rounded] = Compact(copy, features, norms)
        return self._compact[rounded]

    def __reduce__(self) -> tuple[type, tuple[Layout]]:
        return ByColumns, (self._X,)

    def packed(self, pool: Pool) -> Layout:
        with self._lock:
            if self._packed is None:
                fits = self.largest_entry < np.finfo(np.float32).max
                self._packed = self._transpose(pool, np.float32 if fits else np.float64)
        return self._packed

    def exact(self, pool: Pool) -> Layout:
        """Return a copy that has X's own values, unrounded."""
        if isinstance(self._X, OnesRows) or self._X.values.dtype == np.float32:
            return self.packed(pool)
        with self._lock:
            self._exact = self._exact or self._transpose(pool, np.float64)
        return self._exact

    def _transpose(self, pool: Pool, dtype: type) -> Layout:
        X, n = self._X, n_rows(self._X)
        runs = split_rows(X, pool.size)
        if isinstance(X, DenseRows):
            packed: Array = np.ones((X.n_columns + 1, n), dtype)
            for start in range(0, n, 128):  # in blocks, to transpose within the cache
                packed[:-1, start : start + 128] = X.values[start : start + 128].T
            return dense_rows(packed)
        indptr = np.zeros(X.n_columns + 2, np.uint64)
        np.cumsum(self.counts(), dtype=np.uint64, out=indptr[1:])
        indices = np.empty(int(indptr[-1]), np.uint16 if n <= 2**16 else np.uint32)
        values: Any = np.empty(len(indices), dtype) if isinstance(X, CsrRows) else None
        indices[-n:] = np.arange(n)
        if values is not None:
            values[-n:] = 1
        # Each thread fills its own part of every column.
        cursors = [indptr[:-2].copy()]
        for counts in pool.map(lambda rows: column_counts(slice_rows(X, rows)), runs[:-1]):
            cursors.append(cursors[-1] + counts)
        n_chunks = 1 + n_entries(X) // CHUNK_ENTRIES
        cuts = [np.linspace(run.start, run.stop, n_chunks + 1).astype(int) for run in runs]
        for k in range(n_chunks):
            jobs = [
                (int(cut[k]), int(cut[k + 1]), at) for cut, at in zip(cuts, cursors, strict=True)
            ]
            pool.map(lambda job: _transpose(X, job[0], job[1], job[2], indices, values), jobs)
        return sparse_rows(indptr, indices, values, n)


def _compact(X: Layout, counts: Array, rounded: bool, pool: Pool) -> tuple[Layout, Array]:
    assert not isinstance(X, DenseRows)
    order = by_frequency(counts[:-1])[: max(np.count_nonzero(counts[:-1]), 1)]
    places = np.empty(X.n_columns, np.uint16 if len(order) <= 2**16 else np.uint32)
    places[order] = np.arange(len(order))
    stored = slice(int(X.indptr[-1]))
    indices = np.empty(stored.stop, places.dtype)
    old, new = np.array_split(X.indices[stored], pool.size), np.array_split(indices, pool.size)
    pool.map(lambda k: _renumber_by(old[k], places, new[k]), range(pool.size))
    values = X.values[stored] if isinstance(X, CsrRows) else None
    if rounded and values is not None:
        values = values.astype(np.float32, copy=False)
    return sparse_rows(X.indptr, indices, values, len(order)), np.append(order, X.n_columns)


@kernel
def _renumber_by(indices: Array, places: Array, out: Array) -> None:
    for k in range(len(out)):
        out[k] = places[indices[k]]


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
            size += np.uint64((positions[j] != 0) & (x != 0))
        indptr[i + 1] = size


@inline
def _append(j: Any, x: float, i: int, cursors: Array, indices: Array, values: Any) -> None:
    at = cursors[j]
    cursors[j] = at + np.uint64(1)
    indices[at] = i
    if values is not None:
        values[at] = x


@kernel
def _transpose(
    X: Layout, first: int, last: int, cursors: Array, indices: Array, values: Any
) -> None:
    for i in range(first, last):
        walk(X, i, following(i, last), _append, (i, cursors, indices, values))


@kernel
def _mark(indices: Array, used: Array) -> None:
    for k in range(len(indices)):
        j = np.uint64(indices[k])
        used[j >> np.uint64(6)] |= np.uint64(1) << (j & np.uint64(63))


@kernel
def _renumber(indices: Array, used: Array, totals: Array, out: Array, columns: Array) -> None:
    """A column's number is the count of used ones up to its word's end, less those from it on."""
    for k in range(len(indices)):
        j = np.uint64(indices[k])
        word = j >> np.uint64(6)
        out[k] = number = totals[word] - count_bits(used[word] >> (j & np.uint64(63)))
        columns[number] = j
