"""The Hessian at frozen curvatures, over a set of columns that grows."""

import numpy as np

from fastlr.matrix.layouts import CsrRows, DenseRows, Layout, entry, n_entries, n_rows, span
from fastlr.matrix.rows import LINE
from fastlr.matrix.square import enlarged
from fastlr.runtime.jit import kernel, prefetch
from fastlr.runtime.types import TINY, Array

AHEAD = np.uint64(4)  # entries of a column whose rows are being loaded


class IncrementalGram:
    """`matrix` is over the `features` so far, and has spare rows and columns.

    `packed` holds `[X, 1]` by columns. Under softmax, which needs a dense X, a column may be
    there once for each of several `classes`.
    """

    def __init__(self, X: Layout, packed: Layout) -> None:
        self._packed = packed
        if isinstance(X, DenseRows):
            self._chosen = np.empty((0, len(X.values)))
        else:
            # The chosen columns by rows, with room in each row for all of its entries.
            self._starts = (X.indptr[:-1] - X.indptr[0]).astype(np.uint64)
            self._starts += np.arange(len(self._starts), dtype=np.uint64)
            self._places = np.empty(n_entries(packed), np.uint16)
            self._values = np.empty(n_entries(packed)) if isinstance(X, CsrRows) else None
        self.matrix = np.empty((0, 0))

    def reset(self, curvatures: Array) -> None:
        self.curvatures, self.features = curvatures, np.empty(0, np.intp)
        self.classes = self.features
        if not isinstance(self._packed, DenseRows):
            self._ends = self._starts.copy()

    def extend(self, features: Array, classes: Array) -> None:
        old, new = len(self.features), len(self.features) + len(features)
        self.features = np.append(self.features, features)
        self.classes = np.append(self.classes, classes)
        if new > len(self.matrix):
            self.matrix = enlarged(self.matrix[:old, :old], new + new // 2 + 8)
        packed = self._packed
        if isinstance(packed, DenseRows):
            self._extend_dense(packed.values[features], old, new)
        else:
            by_rows = self._starts, self._ends, self._places, self._values
            _append(packed, features, old, self.curvatures[:, 0], *by_rows, self.matrix)
        _mirror(self.matrix, old, new)

    def _extend_dense(self, columns: Array, old: int, new: int) -> None:
        """The chosen columns are kept times their class's curvatures."""
        width = self.curvatures.shape[1]
        if new > len(self._chosen):
            kept, room = self._chosen[:old], min(len(self.matrix), n_rows(self._packed) * width)
            self._chosen = np.empty((room, columns.shape[1]))
            self._chosen[:old] = kept
        classes, added = self.classes[old:new], self._chosen[old:new]
        np.multiply(columns, self.curvatures.T[classes], out=added)
        block = columns @ self._chosen[:new].T
        if width > 1:
            block *= classes[:, None] == self.classes
            block -= added / (self.curvatures.sum(axis=1) + TINY) @ self._chosen[:new].T
        self.matrix[old:new, :new] = block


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
