"""Prediction: linear scores, and the probabilities and votes that follow from them.

One product does not repay packing X, so it is read in the order in which it is stored. Its values
are checked through the scores: only if those are suspect is X searched for the fault.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlr.estimators.sparse_coef import by_feature, sparse_product
from fastlr.matrix.layouts import (
    Layout,
    dense_rows,
    entry,
    frozen,
    n_entries,
    n_rows,
    row_parts,
    span,
    sparse_rows,
)
from fastlr.matrix.narrow import narrow_product, padded, widen
from fastlr.matrix.products import BLAS_WIDTH, BLOCK_ENTRIES, multiply, multiply_transposed
from fastlr.matrix.rows import dot_row
from fastlr.runtime import costs, memory
from fastlr.runtime.jit import kernel, prefetch
from fastlr.runtime.threads import open_pool, thread_count
from fastlr.runtime.types import Array
from fastlr.validation.matrix import check_matrix
from fastlr.validation.values import FLOATS, check_n_jobs

_THREAD_START = 4  # starting a thread costs this many times as much as waking one
_FEW = 6  # up to so many scores are quickest summed one by one
_STRIP = 512  # rows whose scores stay in the cache while the columns go by
_LEAST_BLOCK = 32  # rows; with fewer, BLAS spends its time reading the coefficients
_AHEAD = np.uint64(32)  # entries, between asking for a coefficient and using it
_MANY_CLASSES = 16  # From here a row of scores is long enough for NumPy's loops.
# A float32 product halves the time of a float32 X that takes this many multiplications. Its error
# is about 2^-24 times the norms of a row and of its coefficients, so their product is limited.
_LEAST_FOR_FLOAT32, _MOST_FOR_FLOAT32 = 2**22, 1000.0


def linear_scores(X: Any, coef: Any, intercept: Any, n_jobs: int | None = None) -> Array:
    """Return `X @ coef.T + intercept` in float64, for X from `check_operand` and a 2-D `coef`."""
    memory.require(X.shape[0] * coef.shape[0], "A table of scores for this many rows")
    n_jobs = check_n_jobs(n_jobs)
    if not isinstance(coef, np.ndarray):
        scores = _sparse_coef_product(X, coef, n_jobs)
    elif not isinstance(X, np.ndarray):
        scores = _sparse_product(X, coef, n_jobs)
    elif (rounded := _float32_scores(X, coef, intercept, n_jobs)) is not None:
        return rounded
    else:
        scores = _dense_product(X, coef, n_jobs)
    if not _all(np.isfinite(scores)):  # Even a zero coefficient passes on NaN and infinity.
        check_matrix(X)
    scores += intercept
    return scores


def _all(mask: Array) -> bool:
    """Do as `mask.all()`, whose fixed cost is a tenth of one row's prediction."""
    return bool(np.count_nonzero(mask) == mask.size)


def _sparse_coef_product(X: Any, coef: Any, n_jobs: int | None) -> Array:
    coef = coef.tocsr()
    if not isinstance(X, np.ndarray):
        X = X.tocsr()
        layout = sparse_rows(X.indptr, X.indices, X.data, X.shape[1])
        index, width = by_feature(coef), coef.shape[0]
        return _by_shares(
            layout, lambda rows: sparse_product(rows, index, coef.data, width), n_jobs
        )
    if len(X) >= _LEAST_BLOCK and coef.shape[0] <= _FEW // 2:  # X must be read anyway, for NaN.
        return _dense_product(X, coef.toarray(), n_jobs)
    if not _sums_are_finite(X):
        check_matrix(X)
    if len(X) < _LEAST_BLOCK:
        return (coef @ X.T.astype(np.float64)).T
    used, places = np.unique(coef.indices, return_inverse=True)
    narrow = sp.csr_array(
        (coef.data.astype(np.float64), places, coef.indptr), (coef.shape[0], len(used))
    )
    # SciPy reads X by columns, so those in use are copied in blocks that stay in the cache.
    height = max(8 * BLOCK_ENTRIES // max(len(used), coef.shape[0]), _LEAST_BLOCK)
    out = np.empty((len(X), coef.shape[0]))

    def multiply_block(rows: slice) -> None:
        out[rows] = (narrow @ X[rows].T[used]).T

    _by_blocks(multiply_block, len(X), height, len(X) * narrow.nnz / costs.DENSE_SPEED, n_jobs)
    return out


@np.errstate(all="ignore")
def _sums_are_finite(X: Array) -> bool:
    return _all(np.isfinite(X @ np.ones(X.shape[1], X.dtype)))


def _float32_scores(X: Array, coef: Array, intercept: Any, n_jobs: int | None) -> Array | None:
    """Return None unless a float32 product pays and is accurate. NaN or infinity rule it out."""
    if X.dtype != np.float32 or X.size * len(coef) < _LEAST_FOR_FLOAT32 or not X.flags.forc:
        return None
    if len(coef) <= (_FEW if X.flags.c_contiguous else _FEW // 2):
        return None
    table, out = padded(coef.T), np.empty((len(X), len(coef)))
    largest, shifts = np.einsum("ij,ij->i", coef, coef).max(), np.zeros(len(coef)) + intercept

    def multiply_block(rows: slice) -> bool:
        widen(X @ table if is_short else narrow_product(X, table, rows), shifts, out[rows])
        return np.einsum("ij,ij->i", X[rows], X[rows]).max() * largest <= _MOST_FOR_FLOAT32**2

    is_short = len(X) < 4 * _STRIP  # BLAS's own threads are then quicker to start.
    height = len(X) if is_short else max(4 * BLOCK_ENTRIES // max(table.shape), _STRIP)
    work = X.size * table.shape[1] / costs.BLAS_SPEED / 2 + out.size
    return out if all(_by_blocks(multiply_block, len(X), height, work, n_jobs)) else None


def _sparse_product(X: Any, coef: Array, n_jobs: int | None) -> Array:
    table = coef.T
    # A few rows must cost nothing per column, so they take the coefficients in any order.
    if X.size > len(table) or table.dtype not in FLOATS:
        table = np.ascontiguousarray(table, np.float64)
    by_rows = X.format == "csr"
    layout = sparse_rows(X.indptr, X.indices, X.data, X.shape[by_rows])
    if by_rows:
        return _by_shares(layout, partial(_row_product, table=table), n_jobs)
    return multiply_transposed(layout, table)[:-1]


def _dense_product(X: Array, coef: Array, n_jobs: int | None) -> Array:
    width, by_rows = len(coef), X.flags.c_contiguous
    blas_does_as_well = X.dtype == np.float64 and (width == 1 or not by_rows)
    if blas_does_as_well or not X.flags.forc or width > (BLAS_WIDTH if by_rows else _FEW):
        return _blas_product(X, coef.T.astype(np.float64, copy=False))
    table = np.zeros((X.shape[1] + 1, width))  # the last row is for an intercept
    table[:-1] = coef.T
    if by_rows:
        return _by_shares(dense_rows(X), partial(multiply, table=table), n_jobs)
    out, columns = np.zeros((width, len(X))), frozen(X.T)

    def add_block(rows: slice) -> None:
        _add_columns(columns, rows.start, rows.stop, table, out)

    _by_blocks(add_block, len(X), 4 * _STRIP, X.size * width / costs.BLAS_SPEED, n_jobs)
    return np.ascontiguousarray(out.T)


def _by_shares(X: Layout, product: Callable[[Layout], Array], n_jobs: int | None) -> Array:
    n_threads = thread_count(n_jobs, n_entries(X) / _THREAD_START)
    if n_threads == 1:
        return product(X)
    with open_pool(n_threads) as pool:
        return np.concatenate(pool.map(product, row_parts(X, n_threads)))


@np.errstate(all="ignore")
def _by_blocks(
    function: Callable[[slice], Any], count: int, height: int, work: float, n_jobs: int | None
) -> list[Any]:
    """Call `function` on each block of `count` rows, on as many threads as the `work` repays."""
    blocks = [slice(start, min(start + height, count)) for start in range(0, count, height)]
    n_threads = min(thread_count(n_jobs, work / _THREAD_START), len(blocks))
    if n_threads <= 1:
        return list(map(function, blocks))
    with open_pool(n_threads) as pool:
        shares = np.array_split(np.array(blocks), n_threads)
        return list(chain(*pool.map(lambda share: list(map(function, share)), shares)))


def _row_product(X: Layout, table: Array) -> Array:
    out = np.zeros((n_rows(X), table.shape[1]))
    _add_rows(X, table, out)
    return out


@np.errstate(all="ignore")
def _blas_product(X: Array, table: Array) -> Array:
    out = np.empty((len(X), table.shape[1]))
    # float32 is converted in blocks that stay in the cache.
    height = len(X) if X.dtype == np.float64 else max(BLOCK_ENTRIES // X.shape[1], _LEAST_BLOCK)
    for start in range(0, len(X), height):
        rows = slice(start, start + height)
        np.matmul(X[rows].astype(np.float64, copy=False), table, out=out[rows])
    # BLAS may skip a NaN whose coefficient is zero.
    if not (_all(table != 0) or _sums_are_finite(X)):
        check_matrix(X)
    return out


@kernel
def _add_rows(X: Layout, table: Array, out: Array) -> None:
    end = span(X, len(out) - 1)[1] if len(out) else np.uint64(0)
    is_wide = table.size > BLOCK_ENTRIES  # and so is not in the cache
    for i in range(len(out)):
        if out.shape[1] > _FEW:
            dot_row(X, i, table, out, i)
            continue
        start, stop = span(X, i)
        if is_wide:
            for k in range(start + _AHEAD, min(stop + _AHEAD, end)):
                prefetch(table, np.int64(entry(X, i, k)[0]) * table.shape[1])
        for c in range(out.shape[1]):
            total = 0.0
            for k in range(start, stop):
                j, x = entry(X, i, k)
                total += x * table[j, c]
            out[i, c] = total


@kernel
def _add_columns(columns: Array, start: int, stop: int, table: Array, out: Array) -> None:
    """Add `table.T @ columns` to `out`, for the rows of X from `start` to `stop`."""
    for j in range(len(columns)):
        for c in range(len(out)):
            factor = table[j, c]
            for i in range(np.uint64(start), np.uint64(stop)):
                out[c, i] += factor * columns[j, i]


def probabilities(scores: Array, scheme: str, log: bool = False, n_jobs: int | None = 1) -> Array:
    """Turn scores into probabilities, or their logarithms, exact in both tails.

    `scheme` is `"multinomial"`, `"ovr"` or `"multilabel"`. A vector means two classes.
    A table is overwritten.
    """
    if scores.ndim == 1:
        if not log:
            return _both_sigmoids(scores)
        return _log_sigmoid(np.column_stack([-scores, scores]))
    if scheme == "multilabel":
        return (_log_sigmoid if log else _sigmoid)(scores)

    def normalise(rows: slice) -> None:
        scores[rows] = _normalised(scores[rows], scheme, log)

    height = max(BLOCK_ENTRIES // scores.shape[1], 1)
    _by_blocks(normalise, len(scores), height, 3 * scores.size, n_jobs)
    return scores


def _normalised(scores: Array, scheme: str, log: bool) -> Array:
    # NumPy's loops vectorise along the last axis, so that should be a long one.
    logs = scores.T.copy() if scores.shape[1] < _MANY_CLASSES else scores.T
    if scheme == "ovr":
        logs = _log_sigmoid(logs)
    logs -= logs.max(axis=0)
    if log:
        return (logs - np.log(np.exp(logs).sum(axis=0))).T
    odds = np.exp(logs, out=logs)
    odds /= odds.sum(axis=0)
    return odds.T


@np.errstate(over="ignore", divide="ignore")
def _both_sigmoids(scores: Array) -> Array:
    """Return the probabilities of two classes, from one exponential."""
    both, odds = np.empty((len(scores), 2)), np.exp(scores)
    np.reciprocal(odds + 1, out=both[:, 0])
    np.reciprocal(odds, out=odds)
    odds += 1
    np.reciprocal(odds, out=both[:, 1])
    return both


@np.errstate(over="ignore")
def _sigmoid(scores: Array) -> Array:
    """Work in place. This is several times faster than SciPy's `expit`."""
    np.exp(np.negative(scores, out=scores), out=scores)
    scores += 1
    return np.reciprocal(scores, out=scores)


def _log_sigmoid(scores: Array) -> Array:
    """Work in place, as `_sigmoid` does."""
    tails = np.copysign(scores, -1.0)
    np.log1p(np.exp(tails, out=tails), out=tails)
    return np.subtract(np.minimum(scores, 0, out=scores), tails, out=scores)


def votes(scores: Array, n_classes: int) -> Array:
    """Count each class's wins over its rivals, plus under a third of a vote for its summed scores.

    `scores` has a column for each pair of `np.triu_indices`; a positive one favours the second.
    """
    wins, margins = np.zeros((2, n_classes, len(scores)))
    for first, second, score in zip(*np.triu_indices(n_classes, 1), scores.T, strict=True):
        wins[first] += score <= 0
        wins[second] += score > 0
        margins[first] -= score
        margins[second] += score
    return (wins + margins / (3 * (np.abs(margins) + 1))).T
