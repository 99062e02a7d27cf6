"""Products with X and a last column of ones, so that the intercept is one more coefficient.

Tables of coefficients have shape (columns + 1, width), and those of rows (rows, width).
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastlr.matrix.layouts import (
    DenseRows,
    Layout,
    OnesRows,
    RoundedRows,
    entry,
    identity,
    n_entries,
    n_rows,
    row_lengths,
    slice_rows,
    span,
    to_dense,
    to_scipy,
)
from fastlr.matrix.narrow import MAX_WIDTH, narrow_product, padded, widen
from fastlr.matrix.rows import add_row, add_scaled, dot_row, following, prefetch_coefficients
from fastlr.runtime import costs, lanes
from fastlr.runtime.jit import CHUNK_ENTRIES, inline, kernel
from fastlr.runtime.simd import LANES, aligned
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import Array

BLOCK_ENTRIES = 2**15  # a dense block of this size stays in the cache while BLAS works on it
BLAS_WIDTH = 16  # BLAS first copies X, which only a table with more columns than this repays
ROUNDED_BLAS_WIDTH, ROUNDED_ROWS = 5, 1024
LEAST_SHARED = 4  # With fewer entries in a column, joining the tables costs more than it saves.
ONE = np.uint64(1)


def multiply(X: Layout, table: Array) -> Array:
    """Return `[X, 1] @ table`."""
    return _shared(_product, X, table)


def multiply_transposed(X: Layout, factors: Array) -> Array:
    """Return `[X, 1].T @ factors`."""
    return _shared(_transposed_product, X, factors)


def _shared(product: Callable[[Layout, Array], Array], X: Layout, table: Array) -> Array:
    """Fits in lanes put their tables side by side, unless those would outgrow a sparse X."""
    if not (lanes.in_lane() and table.shape[1] == 1 and n_entries(X) > LEAST_SHARED * X.n_columns):
        return product(X, table)
    return lanes.together(_side_by_side, (product, identity(X)), (product, X, table))


def _side_by_side(requests: list[tuple[Any, Layout, Array]]) -> list[Array]:
    (product, X, _), tables = requests[0], [table for _, _, table in requests]
    if len(tables) < (2 if X.is_dense() else 3):
        return [product(X, table) for table in tables]
    joined = aligned(len(tables[0]), len(tables) if X.is_dense() else LANES, np.float64)
    joined[:, : len(tables)] = np.array(tables)[:, :, 0].T
    return list(product(X, joined).T[: len(tables), :, None].copy())


def _product(X: Layout, table: Array) -> Array:
    out = np.empty((n_rows(X), table.shape[1]))
    if _is_narrow(X, table):
        coefficients = padded(table[:-1])
        for rows, block in dense_blocks(X):
            widen(narrow_product(block, coefficients), table[-1].copy(), out[rows])
    elif suits_blas(X, table):
        coefficients = table[:-1].astype(np.float32) if isinstance(X, RoundedRows) else table[:-1]
        for rows, block in dense_blocks(X):
            np.add(block @ coefficients, table[-1], out=out[rows])
    elif isinstance(X, DenseRows):
        _multiply_dense(X.values, np.ascontiguousarray(table.T), out)
    else:
        _multiply(X, table, out)
    return out


def _transposed_product(X: Layout, factors: Array) -> Array:
    shape = X.n_columns + 1, factors.shape[1]
    out = np.zeros(shape) if shape[1] % LANES else aligned(*shape, np.float64)
    if _is_narrow(X, factors):
        for rows, block in dense_blocks(X):
            out[:-1] += narrow_product(block.T, padded(factors[rows]))[:, : out.shape[1]]
    elif suits_blas(X, factors):
        for rows, block in dense_blocks(X):
            out[:-1] += block.T @ factors[rows].astype(block.dtype, copy=False)
    elif isinstance(X, DenseRows):
        transposed = np.zeros(out.shape[::-1])
        _multiply_dense_transposed(X.values, factors, transposed)
        return np.ascontiguousarray(transposed.T)
    else:
        _multiply_transposed(X, factors, out)
    out[-1] = np.einsum("ic->c", factors)
    return out


def column_moments(X: Layout, weights: Array) -> Array:
    """Return the weighted sums of each column of `[X, 1]` and of its squares, side by side."""
    out = np.zeros((X.n_columns + 1, 2), order="F" if X.is_dense() else "C")  # to vectorise
    _column_moments(X, weights, out)
    out[-1] = weights.sum()
    return out


def largest_entry(X: Layout) -> float:
    """Return the largest magnitude. Without their signs, floats sort as their bits do."""
    if isinstance(X, OnesRows):
        return 1.0
    values = X.values.ravel() if isinstance(X, DenseRows) else X.values[X.indptr[0] : X.indptr[-1]]
    bits = values.view(f"u{values.itemsize}")
    largest = _largest_bits(bits, bits.dtype.type(np.iinfo(bits.dtype).max >> 1))
    return float(bits.dtype.type(largest).view(values.dtype))


def central_squares(squares: Array, of_means: Array, if_constant: Array | float) -> Array:
    """Return `squares - of_means`, where that is more than a constant column's rounding noise."""
    spreads = squares - of_means
    return np.where(spreads > 1e-13 * squares, spreads, if_constant)


def row_norms(X: Layout, scales: Array | None = None) -> Array:
    """Return `X**2 @ scales`; the default scales are ones."""
    out = np.empty(n_rows(X))
    _row_norms(X, scales, out)
    return out


def gram(X: Layout, weights: Array) -> Array:
    """Return `[X, 1].T @ diag(w) @ [X, 1]` for each non-negative column w of `weights`.

    The matrices are stacked along the last axis.
    """
    size = X.n_columns + 1
    if _sparse_gram_cost(X) < _dense_gram_cost(X):
        half = np.zeros((size, size, weights.shape[1]))
        _half_gram(X, weights, half.reshape(size * size, -1))
        for start in range(0, size, 128):  # add the transpose in place, a strip at a time
            strip = slice(start, start + 128)
            total = half[start:, strip] + half[strip, start:].transpose(1, 0, 2)
            half[start:, strip], half[strip, start:] = total, total.transpose(1, 0, 2)
        return half
    if X.is_dense() and len(weights) and (weights == weights[0]).all():  # no scaled copy is needed
        plain = np.empty((size, size, 1))
        plain[:-1, :-1, 0] = sum(block.T @ block for block in _chunks(X))
        plain[-1] = plain[:, -1] = multiply_transposed(X, np.ones((len(weights), 1)))
        return plain * weights[0]
    out = np.zeros((weights.shape[1], size, size))
    roots = np.sqrt(weights.T, order="C")
    for rows in row_blocks(n_rows(X), X.n_columns + 1):
        block = slice_rows(X, rows)
        scaled = np.zeros((n_rows(block), size))
        for matrix, root in zip(out, roots, strict=True):
            _scale_rows(block, root[rows], scaled)
            matrix += scaled.T @ scaled
    return out.transpose(1, 2, 0)


def row_products(X: Layout, scales: Array, pool: Pool) -> Array:
    """Return `X @ diag(scales) @ X.T`."""
    matrix, step = to_scipy(X), max(BLOCK_ENTRIES // n_rows(X), 512)
    matrix = matrix if isinstance(X, DenseRows) else matrix.tocsc()

    def add_up(starts: range) -> Array:
        total = np.zeros((n_rows(X), n_rows(X)))
        for start in starts:
            block = matrix[:, start : start + step]
            block = block if isinstance(X, DenseRows) else block.toarray()
            scaled = block * np.sqrt(scales[start : start + step])
            total += scaled @ scaled.T
        return total

    starts = range(0, X.n_columns, step)
    first, *others = pool.map(add_up, [starts[k :: pool.size] for k in range(pool.size)])
    return sum(others, first)


def gram_cost(X: Layout) -> float:
    """Return the work of one Gram matrix, counted in entries of a sparse pass."""
    return min(_sparse_gram_cost(X), _dense_gram_cost(X))


def suits_blas(X: Layout, table: Array) -> bool:
    least = ROUNDED_BLAS_WIDTH if isinstance(X, RoundedRows) else BLAS_WIDTH
    return isinstance(X, DenseRows) and table.shape[1] > least


def _is_narrow(X: Layout, table: Array) -> bool:
    return isinstance(X, RoundedRows) and ROUNDED_BLAS_WIDTH < table.shape[1] <= MAX_WIDTH


def dense_blocks(X: Layout) -> Iterator[tuple[slice, Array]]:
    """Yield float64 blocks of rows, so that float32 data is never converted all at once.

    Rounded rows stay as they are, in blocks short enough to be summed in float32.
    """
    if isinstance(X, RoundedRows):
        for start in range(0, n_rows(X), ROUNDED_ROWS):
            yield slice(start, start + ROUNDED_ROWS), X.values[start : start + ROUNDED_ROWS]
        return
    whole = isinstance(X, DenseRows) and X.values.dtype == np.float64
    for rows in [slice(0, n_rows(X))] if whole else row_blocks(n_rows(X), X.n_columns + 1):
        yield rows, to_dense(slice_rows(X, rows))


def _chunks(X: Layout) -> Iterator[Array]:
    """Yield dense blocks as large as they can be, while Ctrl-C is heard between their products."""
    height = max(100 * CHUNK_ENTRIES // (X.n_columns + 1) ** 2, 256)
    for _, block in dense_blocks(X):
        yield from (block[start : start + height] for start in range(0, len(block), height))


def row_blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Cut rows of this width into blocks that stay in the cache, yet keep BLAS busy."""
    height = max(BLOCK_ENTRIES // width, 256)
    return (slice(start, start + height) for start in range(0, n_rows, height))


def _sparse_gram_cost(X: Layout) -> float:
    if isinstance(X, DenseRows):
        return np.inf
    lengths = row_lengths(X).astype(np.float64)
    # A few long rows dominate the cost, so they count as fewer rows of equal length.
    return costs.sparse_gram_cost(
        n_entries(X) ** 2 / max(float(lengths @ lengths), 1), n_entries(X)
    )


def _dense_gram_cost(X: Layout) -> float:
    return costs.dense_gram_cost(n_rows(X), X.n_columns)


@kernel
def _largest_bits(bits: Array, mask: Any) -> Any:
    largest = mask ^ mask
    for k in range(len(bits)):
        largest = max(largest, bits[k] & mask)
    return largest


@kernel
def _multiply(X: Layout, table: Array, out: Array) -> None:
    for i in range(len(out)):
        for c in range(out.shape[1]):
            out[i, c] = table[X.n_columns, c]
        prefetch_coefficients(X, following(i, len(out)), table)
        dot_row(X, i, table, out, i)


@kernel
def _multiply_transposed(X: Layout, factors: Array, out: Array) -> None:
    for i in range(len(factors)):
        prefetch_coefficients(X, following(i, len(factors)), out)
        add_row(X, i, following(i, len(factors)), factors, i, out)


@kernel
def _multiply_dense(X: Array, transposed: Array, out: Array) -> None:
    """Four rows share each load of a coefficient, and memory delivers four streams at once."""
    quarter, last = (len(X) + 3) // 4, len(X) - 1
    for g in range(quarter):
        h, i, k = min(g + quarter, last), min(g + 2 * quarter, last), min(g + 3 * quarter, last)
        for c in range(len(transposed)):
            w = transposed[c]
            s = t = u = v = 0.0
            for j in range(X.shape[1]):
                s += X[g, j] * w[j]
                t += X[h, j] * w[j]
                u += X[i, j] * w[j]
                v += X[k, j] * w[j]
            out[g, c], out[h, c], out[i, c], out[k, c] = s + w[-1], t + w[-1], u + w[-1], v + w[-1]


@kernel
def _multiply_dense_transposed(X: Array, factors: Array, transposed: Array) -> None:
    quarter = len(X) // 4
    for g in range(quarter):
        h, i, k = g + quarter, g + 2 * quarter, g + 3 * quarter
        for c in range(len(transposed)):
            w = transposed[c]
            s, t, u, v = factors[g, c], factors[h, c], factors[i, c], factors[k, c]
            for j in range(X.shape[1]):
                w[j] += s * X[g, j] + t * X[h, j] + u * X[i, j] + v * X[k, j]
            w[-1] += s + t + u + v
    for i in range(4 * quarter, len(X)):
        for c in range(len(transposed)):
            for j in range(X.shape[1]):
                transposed[c, j] += factors[i, c] * X[i, j]
            transposed[c, -1] += factors[i, c]


@kernel
def _column_moments(X: Layout, weights: Array, out: Array) -> None:
    for i in range(len(weights)):
        prefetch_coefficients(X, following(i, len(weights)), out)
        weight = weights[i]
        start, stop = span(X, i)
        for k in range(start, stop):
            j, x = entry(X, i, k)
            out[j, 0] += weight * x
            out[j, 1] += weight * x * x


@kernel
def _row_norms(X: Layout, scales: Array | None, out: Array) -> None:
    for i in range(len(out)):
        total = 0.0
        start, stop = span(X, i)
        for k in range(start, stop):
            j, x = entry(X, i, k)
            total += x * x if scales is None else x * x * scales[j]
        out[i] = total


@kernel
def _scale_rows(X: Layout, scales: Array, out: Array) -> None:
    for i in range(len(out)):
        scale = scales[i]
        start, stop = span(X, i)
        for k in range(start, stop):
            j, x = entry(X, i, k)
            out[i, j] = scale * x
        out[i, X.n_columns] = scale


@kernel
def _half_gram(X: Layout, weights: Array, out: Array) -> None:
    """Count each pair of a row's entries once, in either triangle, and the diagonal by half."""
    ones, n = np.uint64(X.n_columns), out.shape[1]
    size = ones + ONE
    for i in range(len(weights)):
        add_scaled(out, ones * size + ones, 0.5, weights, i, n)
        if n == 1:
            _add_pairs(X, i, weights[i, 0], out)
            continue
        start, stop = span(X, i)
        for k in range(start, stop):
            j, x = entry(X, i, k)
            row = j * size
            add_scaled(out, row + ones, x, weights, i, n)
            for earlier in range(start, k + ONE):
                other, value = entry(X, i, earlier)
                add_scaled(out, row + other, x * value * (0.5 if other == j else 1), weights, i, n)


@inline
def _add_pairs(X: Layout, i: int, weight: float, out: Array) -> None:
    """Do so for one weight. Entries go two by two, which halves the walks along the row."""
    ones, (start, stop) = np.uint64(X.n_columns), span(X, i)
    for k in range(start, stop, ONE + ONE):
        (j, x), (next_j, next_x) = entry(X, i, k), entry(X, i, min(k + ONE, stop - ONE))
        row, factor = j * (ones + ONE), weight * x
        next_row, next_factor = next_j * (ones + ONE), weight * next_x * (k + ONE < stop)
        for earlier in range(start, k):
            other, value = entry(X, i, earlier)
            out[row + other, 0] += factor * value
            out[next_row + other, 0] += next_factor * value
        out[row + j, 0] += 0.5 * factor * x
        out[row + ones, 0] += factor
        out[next_row + j, 0] += next_factor * x
        out[next_row + next_j, 0] += 0.5 * next_factor * next_x
        out[next_row + ones, 0] += next_factor
