"""A checked matrix, in the form that solves fastest and loses the fewest digits."""

from typing import Any

import numpy as np

from fastlr.matrix.columns import ByColumns, drop_empty_columns, drop_zeros, select_rows
from fastlr.matrix.layouts import DenseRows, Layout, n_entries, n_rows
from fastlr.matrix.shards import LocalShards, Shards
from fastlr.objective.data import Samples, Sizes
from fastlr.runtime import costs
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import Array
from fastlr.validation.blocks import is_dask, refuse_dask
from fastlr.validation.frames import column_labels
from fastlr.validation.matrix import check_matrix, check_precisions
from fastlr.validation.shifts import SAMPLE_ROWS, find_shifts, shift_columns

THREADED_GRAM_SIDE = 80  # From here a dense Gram matrix is work enough to gain from threads.


class Prepared:
    """A matrix that `solve` and `path` take without checking it again, from any thread.

    It shares memory with X where it can, so X must not change while it is in use.

    Attributes
    ----------
    shape : tuple of int
        The shape of X.
    column_labels : ndarray of object, or None
        The labels of the columns, if X is a data frame.

    Examples
    --------
    >>> A = fastlr.prepare([[0.0], [1.0], [2.0], [3.0]])
    >>> A.shape, fastlr.solve(A, [0, 1, 0, 1]).converged
    ((4, 1), True)
    """

    on_cluster = False
    sizes: Sizes  # on a cluster

    def __init__(self, X: Any) -> None:
        if is_dask(X):
            refuse_dask()
        layout = check_matrix(X)
        self.shape = n_rows(layout), layout.n_columns
        self.column_labels = column_labels(X)
        self._precisions = check_precisions(X, layout)
        if isinstance(layout, DenseRows) and _is_mostly_zeros(layout):
            layout = drop_zeros(layout)
        self._keep(layout, slice(None))

    def _keep(self, layout: Layout, columns: Array | slice) -> None:
        self.layout = layout
        self.columns = columns  # of X, that `layout` keeps
        # Work on columns only matters when they are many beside the entries.
        if not isinstance(layout, DenseRows) and 4 * layout.n_columns > n_entries(layout):
            self.layout, kept = drop_empty_columns(layout)
            self.columns = kept if isinstance(columns, slice) else columns[kept]
        self._by_columns = ByColumns(self.layout)
        self._shifted: tuple[Array, Layout, ByColumns] | None = None  # the last copy, by its shifts

    @property
    def feature_names(self) -> list[str] | None:
        """A name for each column, if X is a data frame."""
        return None if self.column_labels is None else list(map(str, self.column_labels))

    @property
    def n_columns(self) -> int:
        """The number of columns that are kept."""
        return self.layout.n_columns

    @property
    def precisions(self) -> Array:
        """The machine epsilon of each kept column, in the type in which the caller held it."""
        return np.broadcast_to(self._precisions, self.shape[1])[self.columns]

    @property
    def local_entries(self) -> int:
        """The work of a pass in this process, in sparse entries. Dense ones go quicker."""
        narrow = isinstance(self.layout, DenseRows) and min(self.shape) < THREADED_GRAM_SIDE
        return n_entries(self.layout) // (costs.DENSE_SPEED if narrow else 1)

    def blocks(self, y: Any, sample_weight: Any, offset: Any) -> Shards:
        """Return `Samples` for each block of rows, with these vectors as yet unchecked."""
        return LocalShards([Samples(self.layout, y, sample_weight, offset)], Pool())

    def shift(self, blocks: Shards) -> tuple[Shards, Array | None]:
        """Return the blocks with their far-off columns moved to zero, and the shifts."""
        assert isinstance(blocks, LocalShards)
        [samples] = blocks.parts
        shifts = find_shifts(self.layout, samples.weights)
        if shifts is None:
            return blocks, None
        known = self._shifted
        if known is None or not np.array_equal(shifts, known[0]):
            X = shift_columns(self.layout, shifts)
            known = self._shifted = shifts, X, ByColumns(X)
        return LocalShards([samples._replace(X=known[1])], blocks.pool), shifts

    def by_columns(self, X: Layout) -> ByColumns:
        """Return the transpose of `layout` or of a shifted one, which fits share if they can."""
        known = self._shifted
        if X is self.layout:
            return self._by_columns
        return known[2] if known and X is known[1] else ByColumns(X)


class PreparedRows(Prepared):
    """A copy of some rows of a matrix, which need no second check."""

    def __init__(self, whole: Prepared, rows: Array) -> None:
        self.shape = len(rows), whole.shape[1]
        self.column_labels = whole.column_labels
        self._precisions = whole._precisions
        self._keep(select_rows(whole.layout, rows), whole.columns)


def _is_mostly_zeros(X: DenseRows) -> bool:
    """A dense pass is about four times faster per entry; a small one is quick either way."""
    if n_entries(X) < 2 * costs.CALL:
        return False
    sample = X.values[np.arange(SAMPLE_ROWS) * n_rows(X) // SAMPLE_ROWS]
    return bool(4 * np.count_nonzero(sample) < sample.size)
