"""Products with a sparse `coef_`, whose cost follows the entries of X and not the model's size."""

import weakref
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastlr.matrix.layouts import Layout, entry, frozen, n_rows, span
from fastlr.runtime.jit import kernel
from fastlr.runtime.types import Array
from fastlr.validation.matrix import check_operand


class ByFeature(NamedTuple):
    """Where a CSR matrix stores each column. It holds no values, so edits of those are seen."""

    starts: Array  # of each column's entries in `outputs` and `places`
    outputs: Array  # the entries' rows
    places: Array  # in the matrix's `data`


# By the `id` of each matrix in use: its `indices` and `indptr`, and what was made from them.
# SciPy replaces those arrays when it changes a matrix's structure, except to sort the indices.
_known: dict[int, tuple[Array, Array, ByFeature]] = {}


def by_feature(coef: Any) -> ByFeature:
    """Index a CSR matrix by its columns, once for as long as it lives."""
    key = id(coef)
    known = _known.get(key)
    if known and known[0] is coef.indices and known[1] is coef.indptr:
        return known[2]
    checked = check_operand(coef)
    places = np.arange(len(checked.indices), dtype=checked.indices.dtype)
    columns = sp.csr_array((places, checked.indices, checked.indptr), coef.shape).tocsc()
    index = ByFeature(frozen(columns.indptr), frozen(columns.indices), frozen(columns.data))
    if coef.has_canonical_format:
        if known is None:
            weakref.finalize(coef, _known.pop, key, None)
        _known[key] = coef.indices, coef.indptr, index
    return index


def sparse_product(X: Layout, index: ByFeature, values: Array, width: int) -> Array:
    """Return `X @ coef.T`, for the `index` and the `data` of a CSR `coef` with `width` rows."""
    if len(values) < len(index.places):
        raise ValueError("coef_ is not a valid CSR matrix: it has fewer values than indices.")
    out = np.zeros((n_rows(X), width))
    _add_rows(X, *index, frozen(values.astype(np.float64, copy=False)), out)
    return out


@kernel
def _add_rows(
    X: Layout, starts: Array, outputs: Array, places: Array, values: Array, out: Array
) -> None:
    for i in range(len(out)):
        start, stop = span(X, i)
        nothing = 0.0  # It passes on NaN and infinity from the features that are not in use.
        for k in range(start, stop):
            j, x = entry(X, i, k)
            nothing += 0.0 * x
            for m in range(np.uint64(starts[j]), np.uint64(starts[j + np.uint64(1)])):
                out[i, outputs[m]] += x * values[places[m]]
        out[i, 0] += nothing


def pruned(coef: Any, threshold: float) -> Any:
    """Return a new CSR matrix of the coefficients that are larger in size than `threshold`."""
    table = sp.csr_matrix(coef, copy=True)
    table.data[np.abs(table.data) <= threshold] = 0
    table.eliminate_zeros()
    return table
