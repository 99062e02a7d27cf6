"""Products of a float32 array with a narrow table, summed in float32.

BLAS first copies the array into its own order, which a narrow table does not repay.
"""

import numpy as np

from fastlr.matrix.layouts import frozen
from fastlr.runtime.jit import kernel
from fastlr.runtime.simd import WIDE, aligned, load_wide, multiply_add, store
from fastlr.runtime.types import Array

MAX_WIDTH = 48  # of a narrow table
HEIGHT = 6  # So many rows of sums fill the registers.
DEPTH = 128  # A transposed matrix is read so many columns at a time, which stay in the cache.


def padded(table: Array) -> Array:
    """Return a float32 copy whose rows are whole vectors."""
    out = aligned(len(table), -(-table.shape[1] // WIDE) * WIDE, np.float32)
    out[:, : table.shape[1]] = table
    return out


def narrow_product(matrix: Array, table: Array, rows: slice = slice(None)) -> Array:
    """Return `matrix[rows] @ table`, for a C- or Fortran-ordered matrix and a `padded` table."""
    first, stop, _ = rows.indices(len(matrix))
    out = aligned(stop - first + HEIGHT, table.shape[1], np.float32)
    row_step, term_step = (matrix.shape[1], 1) if matrix.flags.c_contiguous else (1, len(matrix))
    values, depth = frozen(matrix.ravel("K")), len(table) if term_step == 1 else DEPTH
    _add_product(values[first * row_step :], stop - first, row_step, term_step, table, out, depth)
    return out[: stop - first]


@kernel
def widen(sums: Array, shifts: Array, out: Array) -> None:
    """Write a product without its padding, plus `shifts`. NumPy is slow on such short rows."""
    for i in range(len(out)):
        for c in range(out.shape[1]):
            out[i, c] = sums[i, c] + shifts[c]


@kernel
def _add_product(
    values: Array, n_rows: int, row_step: int, term_step: int, table: Array, out: Array, depth: int
) -> None:
    width, last = table.shape[1], (n_rows - 1) * row_step
    for first in range(0, len(table), depth):
        for i in range(0, n_rows, HEIGHT):
            # Rows past the end repeat the last, and their sums go to the spare rows of `out`.
            start = i * row_step
            p, q, r = start, min(start + row_step, last), min(start + 2 * row_step, last)
            s, t = min(start + 3 * row_step, last), min(start + 4 * row_step, last)
            u = min(start + 5 * row_step, last)
            for column in range(0, width, WIDE):
                at = i * width + column
                a, b = load_wide(out, at), load_wide(out, at + width)
                c, d = load_wide(out, at + 2 * width), load_wide(out, at + 3 * width)
                e, f = load_wide(out, at + 4 * width), load_wide(out, at + 5 * width)
                for term in range(first, min(first + depth, len(table))):
                    factors, k = load_wide(table, term * width + column), term * term_step
                    a = multiply_add(values[np.uint64(p + k)], factors, a)
                    b = multiply_add(values[np.uint64(q + k)], factors, b)
                    c = multiply_add(values[np.uint64(r + k)], factors, c)
                    d = multiply_add(values[np.uint64(s + k)], factors, d)
                    e = multiply_add(values[np.uint64(t + k)], factors, e)
                    f = multiply_add(values[np.uint64(u + k)], factors, f)
                store(out, at, a)
                store(out, at + width, b)
                store(out, at + 2 * width, c)
                store(out, at + 3 * width, d)
                store(out, at + 4 * width, e)
                store(out, at + 5 * width, f)
