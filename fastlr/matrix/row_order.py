"""What the solvers that visit rows in a random order share."""

import numpy as np

from fastlr.matrix.layouts import Layout, n_entries, prefetch_span
from fastlr.matrix.rows import prefetch_row
from fastlr.runtime.jit import CHUNK_ENTRIES, inline, prefetch
from fastlr.runtime.simd import CACHE_LINE, aligned
from fastlr.runtime.types import Array


def records(count: int, fields: int) -> Array:
    """Return a zero table whose rows each start a cache line, so that a visit loads few."""
    return aligned(count, -(-fields // CACHE_LINE) * CACHE_LINE, np.float64)


def chunks(order: Array, X: Layout, width: int) -> list[Array]:
    """Cut an epoch into kernel calls that are short enough for Ctrl-C to be heard."""
    size = len(order) // (1 + n_entries(X) * width // CHUNK_ENTRIES) + 1
    return [order[start : start + size] for start in range(0, len(order), size)]


@inline
def next_row(X: Layout, order: Array, position: int, rows: Array) -> np.uint64:
    """Return the row at this position, and start loading the coming ones and their records."""
    last = len(order) - 1
    later, soon = order[min(position + 16, last)], order[min(position + 8, last)]
    prefetch_span(X, later)
    prefetch_row(X, soon)
    for field in range(0, rows.shape[1], CACHE_LINE):
        prefetch(rows, soon * rows.shape[1] + field)
    return np.uint64(order[position])


@inline
def coming_row(order: Array, position: int) -> np.uint64:
    """Return the row for `walk` to load while it works on the one at this position."""
    return np.uint64(order[min(position + 2, len(order) - 1)])
