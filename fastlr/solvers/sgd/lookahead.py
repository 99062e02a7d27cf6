"""Loads a coming row entry by entry, during the work on this one. A burst would stall long rows."""

from typing import Any, NamedTuple

import numpy as np

from fastlr.jit import Array, inline, prefetch
from fastlr.matrix.layouts import CsrRows, DenseRows, Layout, prefetch_span, span

TARGET, WEIGHT = range(2)  # the fields of a row's record


class Walk(NamedTuple):
    """The rows of a batch, with flat views of the arrays that hold X's entries."""

    rows: Array
    offset: Array
    indices: Array
    values: Array
    stride: int  # entries per row, unless X has spans to say where its rows start


def walk_over(X: Layout, y: Array, weights: Array, offset: Array) -> Walk:
    rows = np.column_stack([y, weights])
    if isinstance(X, DenseRows):
        return Walk(rows, offset, X.values.ravel(), X.values.ravel(), X.n_columns)
    return Walk(rows, offset, X.indices, X.values if isinstance(X, CsrRows) else X.indices, 0)


@inline
def visit_row(X: Layout, walk: Walk, order: Array, position: int) -> tuple[Any, Any]:
    """Return the row at this position, and the distance from its entries to a coming row's."""
    last = len(order) - 1
    i, soon = np.uint64(order[position]), order[min(position + 4, last)]
    prefetch_span(X, order[min(position + 12, last)])
    prefetch(walk.rows, soon * walk.rows.shape[1])
    return i, np.int64(span(X, soon)[0] - span(X, i)[0]) + np.int64(soon) * walk.stride


@inline
def look_ahead(walk: Walk, k: Any, distance: Any) -> None:
    prefetch(walk.indices, np.int64(k) + distance)
    prefetch(walk.values, np.int64(k) + distance)
