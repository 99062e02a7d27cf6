"""The Hessian at frozen curvatures, over a set of columns that grows."""

import numpy as np

from fastlr.matrix.layouts import CsrRows, DenseRows, Layout, entry, n_entries, span
from fastlr.matrix.rows import LINE
from fastlr.matrix.square import enlarged
from fastlr.runtime.jit import kernel, prefetch
from fastlr.runtime.types import Array

AHEAD = np.uint64(4)  # entries of a column whose rows are being loaded


class IncrementalGram:
    """`matrix` is over the `features` so far, and has spare rows and columns.

    `packed` holds `[X, 1]` by columns.
    """

    def __init__(self, X: Layout, packed: Layout) -> None:
        self._packed = packed
        if isinstance(X, DenseRows):
            # The chosen columns, times the curvatures' roots.
            self._scaled = np.empty((0, len(X.values)))
        else:
            # The chosen columns by rows, with room in each row for all of its entries.
            self._starts = (X.indptr[:-1] - X.indptr[0]).astype(np.uint64)
            self._starts += np.arange(len(self._starts), dtype=np.uint64)
            self._places = np.empty(n_entries(packed), np.uint16)
            self._values = np.empty(n_entries(packed)) if isinstance(X, CsrRows) else None
        self.matrix = np.empty((0, 0))

    def reset(self, curvatures: Array) -> None:
        self.curvatures, self.features = curvatures, np.empty(0, np.intp)
        if not isinstance(self._packed, DenseRows):
            self._ends = self._starts.copy()

    def extend(self, features: Array) -> None:
        old, new = len(self.features), len(self.features) + len(features)
        self.features = np.append(self.features, features)
        if new > len(self.matrix):
            self.matrix = enlarged(self.matrix[:old, :old], new + new // 2 + 8)
        packed = self._packed
        if isinstance(packed, DenseRows):
            if new > len(self._scaled):
                kept, room = self._scaled[:old], min(len(self.matrix), len(packed.values))
                self._scaled = np.empty((room, packed.n_columns))
                self._scaled[:old] = kept
            added = self._scaled[old:new]
            np.multiply(packed.values[features], np.sqrt(self.curvatures), out=added)
            self.matrix[old:new, :new] = added @ self._scaled[:new].T
        else:
            by_rows = self._starts, self._ends, self._places, self._values
            _append(packed, features, old, self.curvatures, *by_rows, self.matrix)
        _mirror(self.matrix, old, new)


@kernel
def _append(
    packed: Layout,
    features: Array,
    first: int,
    curvatures: Array,
    starts: Array,
    ends: Array,
    places: Array,
    values: Array | None,
    matrix: Array,
) -> None:
    """Add each column to the rows, and its products with those before it to the lower triangle."""
    for place in range(first, first + len(features)):
        out, j = matrix[place], features[place - first]
        for other in range(place + 1):
            out[other] = 0.0
        start, stop = span(packed, j)
        for k in range(start, stop):
            coming = entry(packed, j, min(k + AHEAD, stop - np.uint64(1)))[0]
            for at in range(starts[coming], ends[coming] + LINE, LINE):
                prefetch(places, at)
                if values is not None:
                    prefetch(values, at)
            i, x = entry(packed, j, k)
            if not curvatures[i]:
                continue
            end, factor = ends[i], x * curvatures[i]
            places[end], ends[i] = place, end + np.uint64(1)
            if values is not None:
                values[end] = x
            for at in range(starts[i], end + np.uint64(1)):
                out[places[at]] += factor if values is None else factor * values[at]


@kernel
def _mirror(matrix: Array, first: int, last: int) -> None:
    for j in range(last):
        for i in range(max(first, j + 1), last):
            matrix[j, i] = matrix[i, j]
