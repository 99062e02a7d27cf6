"""The inner loops over one row of any layout, for use inside kernels."""

from typing import Any

import numpy as np

from fastlr.matrix.layouts import Layout, entry, is_dense, prefetch_entry, span
from fastlr.runtime.jit import add_four, inline, prefetch
from fastlr.runtime.simd import LANES, like, load, multiply_add, store
from fastlr.runtime.types import Array

LINE = np.uint64(8)  # entries whose float64 values fill a cache line
CACHED_BYTES = 2**21  # A smaller table is found soon enough in a core's own cache.
HEAD = np.uint64(24)  # entries that `prefetch_row` loads


@inline
def walk(X: Layout, i: Any, coming: Any, visit: Any, args: tuple[Any, ...]) -> None:
    """Call the inline function `visit(column, value, *args)` on each entry of row i.

    Row `coming` is loaded meanwhile, a line for every line of work. Asking for a long row all at
    once stalls the processor; spread out like this, the wait for memory disappears.
    """
    start, stop = span(X, i)
    if start + HEAD < stop:
        ahead, end = span(X, coming)
        while start + LINE <= stop and not is_dense(X):  # a dense row vectorises as a plain loop
            if ahead < end:
                prefetch_entry(X, coming, ahead)
                ahead += LINE
            for k in range(start, start + LINE):
                j, x = entry(X, i, k)
                visit(j, x, *args)
            start += LINE
        for k in range(ahead, min(end, ahead + np.uint64(512)), LINE):
            prefetch_entry(X, coming, k)
    for k in range(start, stop):
        j, x = entry(X, i, k)
        visit(j, x, *args)


@inline
def following(i: int, n_rows: int) -> np.uint64:
    """Return the coming row of a pass in order."""
    return np.uint64(min(i + 4, n_rows - 1))


@inline
def prefetch_row(X: Layout, i: Any) -> None:
    """Start to load the head of a row, which is all of a short one."""
    start, stop = span(X, i)
    prefetch_entry(X, i, start)
    prefetch_entry(X, i, min(start + LINE, stop))
    prefetch_entry(X, i, min(start + LINE + LINE, stop))


@inline
def prefetch_coefficients(X: Layout, i: Any, table: Array) -> None:
    """Start to load the rows of `table` that row i will need, if it is too large for the cache."""
    if table.size * table.itemsize > CACHED_BYTES and not is_dense(X):
        width, (start, stop) = table.size // len(table), span(X, i)
        for k in range(start, stop):
            first = np.int64(entry(X, i, k)[0]) * width
            prefetch(table, first)
            for position in range(first + width - 1, first + 7, -64 // table.itemsize):
                prefetch(table, position)


@inline
def dot_row(X: Layout, i: Any, table: Array, out: Array, at: int) -> None:
    """Add `X[i] @ table` to `out[at]`. Columns of `table` beyond those of `out` are ignored."""
    start, stop = span(X, i)
    if out.shape[1] == 1:  # apart, so that the sum stays in a register
        total = 0.0
        for k in range(start, stop):
            j, x = entry(X, i, k)
            total += x * table[j, 0]
        out[at, 0] += total
        return
    whole = out.shape[1] - out.shape[1] % LANES if table.strides[1] == table.itemsize else 0
    for first in range(0, whole, LANES):
        position = at * out.shape[1] + first
        store(out, position, multiply_add(1.0, load(out, position), dot_block(X, i, table, first)))
    for k in range(start, stop if whole < out.shape[1] else start):
        j, x = entry(X, i, k)
        add_scaled(out, at, x, table, j, out.shape[1], whole)


@inline
def dot_block(X: Layout, i: Any, table: Array, first: int) -> Any:
    """Return `X[i] @ table[:, first : first + LANES]`, as one vector."""
    even = odd = like(table, 0.0)  # Two sums take turns, so that neither waits for the last.
    start, stop = span(X, i)
    for k in range(start, stop):
        j, x = entry(X, i, k)
        even, odd = odd, multiply_add(x, load(table, np.int64(j) * table.shape[1] + first), even)
    return multiply_add(1.0, even, odd)


@inline
def add_row(X: Layout, i: Any, coming: Any, factors: Array, at: int, table: Array) -> None:
    """Add `outer(X[i], factors[at])` to `table`."""
    if table.shape[1] == 1:
        walk(X, i, coming, _add_one, (factors[at, 0], table))
    elif table.shape[1] == LANES:
        walk(X, i, coming, _add_vector, (load(factors, at * factors.shape[1]), table))
    else:
        start, stop = span(X, i)
        for k in range(start, stop):
            j, x = entry(X, i, k)
            add_scaled(table, j, x, factors, at, table.shape[1])


@inline
def add_scaled(
    target: Array, at: Any, factor: float, source: Array, row: Any, n: int, c: int = 0
) -> None:
    """Do `target[at, c:n] += factor * source[row, c:n]`."""
    into, origin = np.int64(at) * target.shape[1], np.int64(row) * source.shape[1]
    while c + 4 <= n:
        add_four(target, into + c, factor, source, origin + c)
        c += 4
    for rest in range(3):
        if c + rest < n:
            target[at, np.uint64(c + rest)] += factor * source[row, np.uint64(c + rest)]


@inline
def _add_one(j: Any, x: float, factor: float, table: Array) -> None:
    table[j, 0] += x * factor


@inline
def _add_vector(j: Any, x: float, factors: Any, table: Array) -> None:
    at = np.int64(j) * LANES
    store(table, at, multiply_add(x, factors, load(table, at)))
