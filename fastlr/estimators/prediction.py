"""Prediction: linear scores, and the probabilities and votes that follow from them.

One product does not repay packing X, so it is read in the order in which it is stored. Its values
are checked through the scores: only if those are suspect is X searched for the fault.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastlr.matrix.layouts import (
    Layout,
    dense_rows,
    entry,
    frozen,
    n_entries,
    n_rows,
    slice_rows,
    span,
    sparse_rows,
    split_rows,
    to_scipy,
)
from fastlr.matrix.products import BLAS_WIDTH, BLOCK_ENTRIES, multiply, multiply_transposed
from fastlr.matrix.rows import dot_row
from fastlr.runtime import memory
from fastlr.runtime.jit import kernel
from fastlr.runtime.threads import open_pool, thread_count
from fastlr.runtime.types import Array
from fastlr.validation.matrix import check_matrix
from fastlr.validation.values import FLOATS, check_n_jobs, densified

_THREAD_START = 4  # starting a thread costs this many times as much as waking one
_FEW = 6  # up to so many scores are quickest summed one by one
_STRIP = 512  # rows whose scores stay in the first cache while the columns go by
_LEAST_BLOCK = 32  # rows; with fewer, BLAS spends its time reading the coefficients


def linear_scores(X: Any, coef: Any, intercept: Any, n_jobs: int | None = None) -> Array:
    """Return `X @ coef.T + intercept` in float64, for X from `check_operand` and a 2-D `coef`."""
    memory.require(X.shape[0] * coef.shape[0], "A table of scores for this many rows")
    if not isinstance(coef, np.ndarray):
        product = to_scipy(check_matrix(X)) @ coef.T.astype(np.float64)
        return densified(product) + intercept
    product = _dense_product if isinstance(X, np.ndarray) else _sparse_product
    scores = product(X, coef, check_n_jobs(n_jobs))
    if not _all(np.isfinite(scores)):  # Even a zero coefficient passes on NaN and infinity.
        check_matrix(X)
    scores += intercept
    return scores


def _all(mask: Array) -> bool:
    """Do as `mask.all()`, whose fixed cost is a tenth of one row's prediction."""
    return bool(np.count_nonzero(mask) == mask.size)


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
    out = np.zeros((width, len(X)))
    _add_columns(frozen(X.T), table, out)
    return np.ascontiguousarray(out.T)


def _by_shares(X: Layout, product: Callable[[Layout], Array], n_jobs: int | None) -> Array:
    n_threads = thread_count(n_jobs, n_entries(X) / _THREAD_START)
    if n_threads == 1:
        return product(X)
    with open_pool(n_threads) as pool:
        shares = [slice_rows(X, rows) for rows in split_rows(X, n_threads)]
        return np.concatenate(pool.map(product, shares))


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
    if not (_all(table != 0) or _all(np.isfinite(X @ np.ones(len(table), X.dtype)))):
        check_matrix(X)
    return out


@kernel
def _add_rows(X: Layout, table: Array, out: Array) -> None:
    for i in range(len(out)):
        if out.shape[1] > _FEW:
            dot_row(X, i, table, out, i)
            continue
        start, stop = span(X, i)
        for c in range(out.shape[1]):
            total = 0.0
            for k in range(start, stop):
                j, x = entry(X, i, k)
                total += x * table[j, c]
            out[i, c] = total


@kernel
def _add_columns(columns: Array, table: Array, out: Array) -> None:
    """Add `table.T @ columns` to `out`."""
    for first in range(0, out.shape[1], _STRIP):
        rows = range(np.uint64(first), np.uint64(min(first + _STRIP, out.shape[1])))
        for j in range(len(columns)):
            for c in range(len(out)):
                factor = table[j, c]
                for i in rows:
                    out[c, i] += factor * columns[j, i]


def probabilities(scores: Array, scheme: str, log: bool = False) -> Array:
    """Turn scores into probabilities, or their logarithms, exact in both tails.

    `scheme` is `"multinomial"`, `"ovr"` or `"multilabel"`. A vector means two classes.
    """
    if scores.ndim == 1:
        both = np.empty((len(scores), 2))
        np.negative(scores, out=both[:, 0])
        both[:, 1] = scores
        return (_log_sigmoid if log else _sigmoid)(both)
    if scheme == "multilabel":
        return (_log_sigmoid if log else _sigmoid)(scores.copy())
    # With a row for each class, NumPy's loops run along the samples and so vectorise.
    logs = scores.T.copy()
    if scheme == "ovr":
        logs = _log_sigmoid(logs)
    logs -= logs.max(axis=0)
    if log:
        return (logs - np.log(np.exp(logs).sum(axis=0))).T.copy()
    odds = np.exp(logs, out=logs)
    odds /= odds.sum(axis=0)
    return odds.T.copy()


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
