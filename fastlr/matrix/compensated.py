"""Products with `[X, 1]` in twice the working precision (Ogita, Rump and Oishi's Dot2).

A sum of k products is then off by one rounding of the result, and `(k eps)^2` of their sizes.
"""

from typing import Any

import numpy as np

from fastlr.matrix.layouts import Layout, entry, n_rows, span
from fastlr.runtime.jit import fused_multiply_add, strict_inline, strict_kernel
from fastlr.runtime.types import Array


def multiply_accurately(
    X: Layout, table: Array, offset: Array, uncertainty: Array
) -> tuple[Array, Array]:
    """Return `[X, 1] @ table + offset`, and `|[X, 1]| @ uncertainty`."""
    out, errors = np.empty((2, n_rows(X), table.shape[1]))
    _multiply(X, table, offset, uncertainty, out, errors)
    return out, errors


def multiply_transposed_accurately(X: Layout, factors: Array, sizes: Array) -> Unrounded:
    """Return `[X, 1].T @ factors`, and `|[X, 1]|.T @ sizes`, which has one column."""
    shape = factors.shape[1], X.n_columns + 1
    order: Any = "C" if X.is_dense() else "F"
    high, low = np.zeros(shape, order=order), np.zeros(shape, order=order)
    magnitudes = np.zeros(X.n_columns + 1)
    _multiply_transposed(X, factors, sizes, high, low, magnitudes)
    return Unrounded(high.T, low.T, magnitudes)


class Unrounded:
    """The sums `high + low` of one shard. Adding those of another loses no digits."""

    def __init__(self, high: Array, low: Array, magnitudes: Array) -> None:
        self.high, self.low, self.magnitudes = high, low, magnitudes

    def __add__(self, other: Unrounded) -> Unrounded:
        high, error = _two_sum(self.high, other.high)
        return Unrounded(high, self.low + other.low + error, self.magnitudes + other.magnitudes)

    def rounded(self) -> Array:
        return np.add(self.high, self.low, order="C")


@strict_inline
def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """Return `a + b` and its rounding error, as Knuth does."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@strict_inline
def _add_product(high: Any, low: Any, x: Any, factor: Any) -> tuple[Any, Any]:
    product = x * factor
    total, error = _two_sum(high, product)
    return total, low + (error + fused_multiply_add(x, factor, -product))


@strict_kernel
def _multiply(
    X: Layout, table: Array, offset: Array, uncertainty: Array, out: Array, errors: Array
) -> None:
    for i in range(len(out)):
        start, stop = span(X, i)
        for c in range(out.shape[1]):
            high, low = _two_sum(table[X.n_columns, c], offset[i, c] if len(offset) else 0.0)
            error = uncertainty[X.n_columns, c]
            for k in range(start, stop):
                j, x = entry(X, i, k)
                high, low = _add_product(high, low, x, table[j, c])
                error += abs(x) * uncertainty[j, c]
            out[i, c] = high + low
            errors[i, c] = error


@strict_kernel
def _multiply_transposed(
    X: Layout, factors: Array, sizes: Array, high: Array, low: Array, magnitudes: Array
) -> None:
    ones = X.n_columns
    for i in range(len(factors)):
        start, stop = span(X, i)
        for c in range(factors.shape[1]):
            factor = factors[i, c]
            for k in range(start, stop):
                j, x = entry(X, i, k)
                high[c, j], low[c, j] = _add_product(high[c, j], low[c, j], x, factor)
            high[c, ones], low[c, ones] = _add_product(high[c, ones], low[c, ones], 1.0, factor)
        size = sizes[i]
        for k in range(start, stop):
            j, x = entry(X, i, k)
            magnitudes[j] += abs(x) * size
        magnitudes[ones] += size
