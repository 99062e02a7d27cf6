"""Prediction: linear scores, and the probabilities and votes that follow from them.

One product does not repay packing X, so common formats are read as they are. Other formats go
through the gate, as does anything suspect, to have its fault named.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import log_expit

from fastlr import memory
from fastlr.gate.matrix import read_matrix
from fastlr.gate.values import as_floats, densified, read_n_jobs
from fastlr.jit import Array, kernel
from fastlr.matrix.layouts import (
    Layout,
    dense_rows,
    frozen,
    n_entries,
    slice_rows,
    sparse_rows,
    split_rows,
    to_scipy,
)
from fastlr.matrix.products import BLOCK_ENTRIES, multiply_transposed
from fastlr.matrix.rows import dot_row
from fastlr.threads import open_pool, thread_count

_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
_INTEGERS = np.dtype(np.int32), np.dtype(np.int64)
_THREAD_START = 4  # starting a thread costs this many times as much as waking one


def read_operand(X: Any) -> Any:
    """Return X as a float array or a sound CSR or CSC matrix. Its values may not be finite."""
    if sp.issparse(X):
        usable = X.format in ("csr", "csc") and X.ndim == 2 and _is_sound(X)
    elif usable := not hasattr(X, "sparse"):  # or it is a frame of sparse columns
        if not (type(X) is np.ndarray and X.dtype in _FLOATS):
            X = as_floats(X, "X", keep_float32=True, order="K")
        usable = X.ndim == 2
    return X if usable and all(X.shape) else to_scipy(read_matrix(X))


def _is_sound(X: Any) -> bool:
    """Whether a kernel can trust X. Unlike a solver, a product does not mind duplicate entries."""
    indptr, indices, values = X.indptr, X.indices, X.data
    n_major, n_minor = X.shape if X.format == "csr" else X.shape[::-1]
    return (
        indptr.dtype in _INTEGERS
        and indices.dtype == indptr.dtype
        and values.dtype.kind in "biuf"
        and indptr.shape == (n_major + 1,)
        and indices.ndim == values.ndim == 1
        and _stays_within(frozen(indptr), frozen(indices), len(values), n_minor)
    )


def linear_scores(X: Any, coef: Any, intercept: Any, n_jobs: int | None = None) -> Array:
    """Return `X @ coef.T + intercept` in float64, for X from `read_operand` and a 2-D `coef`."""
    memory.require(X.shape[0] * coef.shape[0], "A table of scores for this many rows")
    if sp.issparse(coef):
        product = to_scipy(read_matrix(X)) @ coef.T.astype(np.float64)
        return densified(product) + intercept
    table = coef.T
    # A few rows must cost nothing per column, so they take the coefficients in any order.
    if X.size > len(table) or table.dtype not in _FLOATS:
        table = np.ascontiguousarray(table, np.float64)
    scores = _product(X, table, n_jobs)
    if not np.isfinite(scores).all():  # even a zero coefficient passes on NaN and infinity
        read_matrix(X)
    scores += intercept
    return scores


def _product(X: Any, table: Array, n_jobs: Any) -> Array:
    """Choose the routine that reads X in the order in which it is stored."""
    if not isinstance(X, np.ndarray):
        values = X.data if X.data.dtype in _FLOATS else X.data.astype(np.float64)
        by_rows = X.format == "csr"
        layout = sparse_rows(X.indptr, X.indices, values, X.shape[by_rows])
    elif X.dtype == np.float32 and table.shape[1] == 1 and X.flags.forc:
        by_rows = X.flags.c_contiguous
        layout = dense_rows(X if by_rows else X.T)
    else:
        return _dense_product(X, table)
    if not by_rows:
        return multiply_transposed(layout, table)[:-1]
    out = np.zeros((X.shape[0], table.shape[1]))
    n_threads = thread_count(read_n_jobs(n_jobs), n_entries(layout) / _THREAD_START)
    if n_threads == 1:
        _add_rows(layout, table, out)
        return out
    with open_pool(n_threads) as pool:
        shares = split_rows(layout, n_threads)
        pool.map(lambda rows: _add_rows(slice_rows(layout, rows), table, out[rows]), shares)
    return out


@np.errstate(all="ignore")
def _dense_product(X: Array, table: Array) -> Array:
    out = np.empty((len(X), table.shape[1]))
    # float32 is converted in blocks that stay in the cache.
    height = len(X) if X.dtype == np.float64 else max(BLOCK_ENTRIES // X.shape[1], 32)
    for start in range(0, len(X), height):
        rows = slice(start, start + height)
        np.matmul(X[rows].astype(np.float64, copy=False), table, out=out[rows])
    # BLAS may skip a NaN whose coefficient is zero.
    if not (table.all() or np.isfinite(X @ np.ones(len(table), X.dtype)).all()):
        read_matrix(X)
    return out


@kernel
def _add_rows(X: Layout, table: Array, out: Array) -> None:
    for i in range(len(out)):
        dot_row(X, i, table, out, i)


@kernel
def _stays_within(indptr: Array, indices: Array, n_values: int, n_minor: int) -> bool:
    faults = indptr[0] != 0
    for i in range(len(indptr) - 1):
        faults |= indptr[i + 1] < indptr[i]
    if faults or indptr[-1] > np.uint64(min(len(indices), n_values)):
        return False
    largest = indptr[0]
    for k in range(np.int64(indptr[-1])):
        largest = max(largest, indices[k])
    return largest < np.uint64(n_minor)


def probabilities(scores: Array, scheme: str, log: bool = False) -> Array:
    """Turn a table of scores into probabilities, or their logarithms, exact in both tails.

    `scheme` is `"multinomial"`, `"ovr"` or `"multilabel"`. One column means two classes.
    """
    if scores.shape[1] == 1:
        both = np.empty((len(scores), 2))
        np.negative(scores[:, 0], out=both[:, 0])
        both[:, 1] = scores[:, 0]
        return log_expit(both) if log else _sigmoid(both)
    if scheme == "multilabel":
        return log_expit(scores) if log else _sigmoid(scores.copy())
    # With a row for each class, NumPy's loops run along the samples and so vectorise.
    logs = scores.T.copy()
    if scheme == "ovr":
        logs = np.minimum(logs, 0) - np.log1p(np.exp(-np.abs(logs)))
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
