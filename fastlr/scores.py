"""Prediction: linear scores, and the probabilities and votes that follow from them.

One product does not repay packing X, so common formats are read as they are and checked in the
same pass. Other formats go through the gate, as does anything suspect, to have its fault named.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, log_expit

from fastlr import memory
from fastlr.gate.matrix import read_matrix
from fastlr.gate.values import as_floats
from fastlr.jit import Array, kernel
from fastlr.matrix.layouts import frozen, to_scipy
from fastlr.matrix.products import BLOCK_ENTRIES

_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
_INTEGERS = np.dtype(np.int32), np.dtype(np.int64)


def read_operand(X: Any) -> Any:
    """Return X in a form for `linear_scores`, which finishes the checks."""
    if isinstance(X, np.ndarray) and X.flags.f_contiguous:
        X = as_floats(X.T, "X", keep_float32=True).T
    if type(X) is np.ndarray:
        usable = X.dtype in _FLOATS
    else:
        usable = sp.issparse(X) and X.format in ("csr", "csc") and _has_usable_parts(X)
    return X if usable and X.ndim == 2 and all(X.shape) else to_scipy(read_matrix(X))


def _has_usable_parts(X: Any) -> bool:
    indptr, indices, values = X.indptr, X.indices, X.data
    return (
        indptr.dtype in _INTEGERS
        and indices.dtype == indptr.dtype
        and values.dtype.kind in "biuf"
        and indptr.shape == (X.shape[0 if X.format == "csr" else 1] + 1,)
        and indices.ndim == values.ndim == 1
    )


def linear_scores(X: Any, coef: Any, intercept: Any) -> Array:
    """Return `X @ coef.T + intercept` in float64, for X from `read_operand` and a 2-D `coef`."""
    memory.require(X.shape[0] * coef.shape[0], "A table of scores for this many rows")
    if sp.issparse(coef):
        product = to_scipy(read_matrix(X)) @ coef.T.astype(np.float64)
        return (product.toarray() if sp.issparse(product) else product) + intercept
    scores = np.empty((X.shape[0], len(coef)))
    scores[:] = intercept
    add_product = _add_dense_product if isinstance(X, np.ndarray) else _add_sparse_product
    if not add_product(X, coef.T, scores):
        read_matrix(X)
        raise ValueError("X holds values too large to predict from; rescale it.")
    return scores


def _add_dense_product(X: Array, table: Array, out: Array) -> bool:
    """Work in blocks that stay in the cache. Return whether X is finite."""
    table, ones, total = table.astype(np.float64, copy=False), np.ones(len(table), X.dtype), 0.0
    height = max(4 * BLOCK_ENTRIES // X.shape[1], 256)
    with np.errstate(all="ignore"):
        for start in range(0, len(X), height):
            block = X[start : start + height]
            out[start : start + height] += block.astype(np.float64, copy=False) @ table
            total += float((block @ ones).sum())  # BLAS may skip a NaN whose coefficient is zero
    return bool(np.isfinite(total))


def _add_sparse_product(X: Any, table: Array, out: Array) -> bool:
    """Return whether X is sound. A few rows cost nothing per column, however `table` is stored."""
    values = X.data if X.data.dtype in _FLOATS else X.data.astype(np.float64)
    if len(values) > len(table) or table.dtype not in _FLOATS:
        table = np.ascontiguousarray(table, np.float64)
    parts = frozen(X.indptr), frozen(X.indices), frozen(values)
    return (_add_row_products if X.format == "csr" else _add_column_products)(*parts, table, out)


@kernel
def _add_row_products(
    indptr: Array, indices: Array, values: Array, table: Array, out: Array
) -> bool:
    size, poison = np.uint64(min(len(indices), len(values))), 0.0
    for i in range(len(out)):
        start, stop = np.uint64(indptr[i]), np.uint64(indptr[i + 1])
        if not start <= stop <= size:
            return False
        total = 0.0
        for k in range(start, stop):
            j, x = np.uint64(indices[k]), np.float64(values[k])
            if j >= np.uint64(len(table)):
                return False
            poison += 0.0 * x  # NaN, unless x is finite
            if out.shape[1] == 1:
                total += x * table[j, 0]
            else:
                for c in range(out.shape[1]):
                    out[i, c] += x * table[j, c]
        out[i, 0] += total
    return poison == 0 and indptr[0] == 0


@kernel
def _add_column_products(
    indptr: Array, indices: Array, values: Array, table: Array, out: Array
) -> bool:
    size, poison = np.uint64(min(len(indices), len(values))), 0.0
    for j in range(len(table)):
        start, stop = np.uint64(indptr[j]), np.uint64(indptr[j + 1])
        if not start <= stop <= size:
            return False
        first = table[j, 0]
        for k in range(start, stop):
            i, x = np.uint64(indices[k]), np.float64(values[k])
            if i >= np.uint64(len(out)):
                return False
            poison += 0.0 * x
            if out.shape[1] == 1:
                out[i, 0] += x * first
            else:
                for c in range(out.shape[1]):
                    out[i, c] += x * table[j, c]
    return poison == 0 and indptr[0] == 0


def probabilities(scores: Array, scheme: str, log: bool = False) -> Array:
    """Turn a table of scores into probabilities, or their logarithms, exact in both tails.

    `scheme` is `"multinomial"`, `"ovr"` or `"multilabel"`. One column means two classes.
    """
    sigmoid = log_expit if log else expit
    if scheme == "multilabel":
        return sigmoid(scores)
    if scores.shape[1] == 1:
        both = np.concatenate([-scores, scores], axis=1)
        return sigmoid(both, out=both)
    logs = log_expit(scores) if scheme == "ovr" else scores
    logs = logs - logs.max(axis=1, keepdims=True)
    odds = np.exp(logs)
    totals = odds.sum(axis=1, keepdims=True)
    return logs - np.log(totals) if log else np.divide(odds, totals, out=odds)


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
