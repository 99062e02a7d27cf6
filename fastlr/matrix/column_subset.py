"""Products with some columns of a matrix that is stored by columns, on a pool's threads."""

from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.columns import ByColumns
from fastlr.matrix.layouts import (
    CsrRows,
    DenseRows,
    Layout,
    entry,
    prefetch_span,
    slice_rows,
    span,
    sparse_rows,
)
from fastlr.matrix.rows import prefetch_row, walk
from fastlr.runtime import costs
from fastlr.runtime.jit import inline, kernel
from fastlr.runtime.threads import Pool, thread_count
from fastlr.runtime.types import Array


class Columns(NamedTuple):
    """Column k is row `features[k]` of `packed`. It meets row `classes[k]` of a table."""

    packed: Layout
    features: Array
    classes: Array


class ColumnSubset:
    """Tables have a row for each class and a column for each sample."""

    def __init__(self, columns: Columns, counts: Array, pool: Pool) -> None:
        """`counts` are those of each column's entries."""
        self.columns, self.counts, self._pool = columns, counts, pool
        self.is_dense = columns.packed.is_dense()
        work = np.cumsum(counts + 2 * costs.COLUMN, dtype=np.int64)
        self.cost = int(work[-1]) if len(work) else 0
        self._shares = [np.arange(len(work), dtype=np.uint32)]
        speed = costs.DENSE_SPEED if self.is_dense else 1
        if (parts := thread_count(pool.size, self.cost / speed)) > 1:
            cuts = np.searchsorted(work, np.arange(1, parts) * self.cost // parts)
            self._shares = np.split(self._shares[0], cuts)

    def take(self, places: Array, classes: Array | None = None) -> ColumnSubset:
        """Return some of the columns, maybe for other classes."""
        packed, features, own = self.columns
        columns = Columns(packed, features[places], own[places] if classes is None else classes)
        return ColumnSubset(columns, self.counts[places], self._pool)

    def dots(self, table: Array, squares: bool = False) -> Array:
        """Multiply each column, and in a second row maybe its square, by `table`."""
        out = np.empty((1 + squares, len(self.columns.features)))
        self._pool.map(lambda share: _dots(self.columns, share, table, out), self._shares)
        return out

    def combine(self, amounts: Array, n_classes: int = 1) -> Array:
        """Return the table that these `amounts` of each column add up to."""

        def combine(share: Array) -> Array:
            out = np.zeros((n_classes, self.columns.packed.n_columns))
            _combine(self.columns, share, amounts, out)
            return out

        total, *others = self._pool.map(combine, self._shares)
        for other in others:
            total += other
        return total

    def copied(self) -> Layout:
        """Return a copy as a matrix of its own, with a row for each column."""
        _, features, classes = self.columns
        weights = np.ones((classes.max(initial=0) + 1, self.columns.packed.n_columns))
        return self.pruned(weights, np.zeros(len(features))).columns.packed

    def by_rows(self) -> Layout:
        """Return the transpose of that."""
        transposed = ByColumns(self.copied()).exact(self._pool)
        return slice_rows(transposed, slice(0, self.columns.packed.n_columns))

    def pruned(self, weights: Array, limits: Array) -> ColumnSubset:
        """Return a copy without the entries whose square times the table's is below a limit."""
        packed, features, classes = self.columns
        assert not isinstance(packed, DenseRows)
        indptr, indices = (
            np.zeros(len(features) + 1, np.uint64),
            np.empty(self.cost, packed.indices.dtype),
        )
        values = np.empty(self.cost, packed.values.dtype) if isinstance(packed, CsrRows) else None
        _prune(self.columns, weights, limits, indptr, indices, values)
        stored = slice(int(indptr[-1]))
        values = None if values is None else values[stored]
        copy = sparse_rows(indptr, indices[stored], values, packed.n_columns)
        counts = np.diff(indptr).astype(np.int64)
        return ColumnSubset(Columns(copy, np.arange(len(features)), classes), counts, self._pool)


def packed_columns(
    source: ByColumns | None, features: Array, classes: Array, pool: Pool
) -> ColumnSubset:
    """Return these columns of `[X, 1]`, which may be rounded."""
    assert source is not None, "the rows of a cluster have no columns here"
    return ColumnSubset(
        Columns(source.packed(pool), features, classes), source.counts()[features], pool
    )


def exact_columns(source: ByColumns | None, pool: Pool) -> ColumnSubset:
    """Return all columns of `[X, 1]`, for one class."""
    assert source is not None, "the rows of a cluster have no columns here"
    features = np.arange(len(source.counts()))
    return ColumnSubset(Columns(source.exact(pool), features, 0 * features), source.counts(), pool)


@inline
def next_column(columns: Columns, order: Array, position: int) -> tuple[int, int, int]:
    """Return this position's column and class and the next column; start loading later ones."""
    features, last = columns.features, len(order) - 1
    prefetch_span(columns.packed, features[order[min(position + 8, last)]])
    prefetch_row(columns.packed, features[order[min(position + 4, last)]])
    k = order[position]
    return features[k], columns.classes[k], features[order[min(position + 1, last)]]


@inline
def dot_column(packed: Layout, j: int, vector: Array) -> float:
    total = 0.0
    start, stop = span(packed, j)
    for k in range(start, stop):
        i, x = entry(packed, j, k)
        total += x * vector[i]
    return total


@inline
def _add(i: np.uint64, x: float, amount: float, out: Array) -> None:
    out[i] += amount * x


@kernel
def _dots(columns: Columns, share: Array, table: Array, out: Array) -> None:
    for position in range(len(share)):
        j, c, _ = next_column(columns, share, position)
        vector = table[c]
        out[0, share[position]] = dot_column(columns.packed, j, vector)
        if len(out) > 1:
            total = 0.0
            start, stop = span(columns.packed, j)
            for k in range(start, stop):
                i, x = entry(columns.packed, j, k)
                total += x * x * vector[i]
            out[1, share[position]] = total


@kernel
def _combine(columns: Columns, share: Array, amounts: Array, out: Array) -> None:
    for position in range(len(share)):
        j, c, coming = next_column(columns, share, position)
        if amounts[share[position]]:
            walk(columns.packed, j, coming, _add, (amounts[share[position]], out[c]))


@kernel
def _prune(
    columns: Columns, weights: Array, limits: Array, indptr: Array, indices: Array, values: Any
) -> None:
    size = np.uint64(0)
    for place in range(len(limits)):
        j, limit = columns.features[place], limits[place]
        own = weights[columns.classes[place]]
        start, stop = span(columns.packed, j)
        for k in range(start, stop):
            i, x = entry(columns.packed, j, k)
            indices[size] = i
            if values is not None:
                values[size] = x
            size += np.uint64(own[i] * x * x >= limit)
        indptr[place + 1] = size
