"""What the solvers that visit rows in a random order share."""

import numpy as np

from fastlr.jit import Array, inline, prefetch
from fastlr.matrix.layouts import Layout, prefetch_row, prefetch_span

CACHE_LINE = 8  # float64 values


def records(count: int, fields: int) -> Array:
    """Return a zero table whose rows each start a cache line, so that a visit loads few."""
    padded = -(-fields // CACHE_LINE) * CACHE_LINE
    buffer = np.zeros(count * padded + CACHE_LINE)
    start = -buffer.ctypes.data // 8 % CACHE_LINE
    return buffer[start : start + count * padded].reshape(count, padded)


@inline
def next_row(X: Layout, order: Array, position: int, rows: Array) -> np.uint64:
    """Return the row at this position, and start loading the coming ones and their records."""
    last = len(order) - 1
    later, soon = order[min(position + 12, last)], order[min(position + 4, last)]
    prefetch_span(X, later)
    prefetch_row(X, soon)
    for field in range(0, rows.shape[1], CACHE_LINE):
        prefetch(rows, soon * rows.shape[1] + field)
    return np.uint64(order[position])
