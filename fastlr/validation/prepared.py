"""A checked matrix, in the form that solves fastest and loses the fewest digits."""

from typing import Any

import numpy as np

from fastlr.matrix.columns import (
    ByColumns,
    column_counts,
    drop_empty_columns,
    drop_zeros,
    select_rows,
)
from fastlr.matrix.layouts import (
    CsrRows,
    DenseRows,
    Layout,
    OnesRows,
    dense_rows,
    frozen,
    n_entries,
    n_rows,
)
from fastlr.matrix.shards import LocalShards, Shards
from fastlr.objective.problem import Samples, Sizes
from fastlr.runtime.lazy import lazy
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import Array
from fastlr.validation.blocks import is_dask, refuse_dask
from fastlr.validation.frames import column_labels
from fastlr.validation.matrix import check_matrix, check_precisions

SAMPLE_ROWS = 33
THREADED_GRAM_SIDE = 80  # from here a dense Gram matrix is work enough to gain from threads
FAR_FROM_ZERO = 100  # a column's size over its spread; the square of it is lost in a Gram matrix


class Prepared:
    """A matrix that `solve` and `path` take without checking it again, from any thread.

    It shares memory with X where it can, so X must not change while it is in use.

    Attributes
    ----------
    shape : tuple of int
        The shape of X.
    column_labels : ndarray of object, or None
        The labels of the columns, if X is a data frame.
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
        self._by_columns: dict[bool, ByColumns] = {}
        # Work on columns only matters when they are many beside the entries.
        if not isinstance(layout, DenseRows) and 4 * layout.n_columns > n_entries(layout):
            self.layout, kept = drop_empty_columns(layout)
            self.columns = kept if isinstance(columns, slice) else columns[kept]

    @lazy
    def shifted(self) -> tuple[Layout, Array | None]:
        """The layout with far-off columns, such as Unix times, moved to zero; and the shifts."""
        shifts = find_shifts(self.layout)
        return self.layout if shifts is None else shift_columns(self.layout, shifts), shifts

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
        return n_entries(self.layout) // (3 if narrow else 1)

    def blocks(self, y: Any, sample_weight: Any, offset: Any) -> Shards:
        """Return `Samples` for each block of rows, with these vectors as yet unchecked."""
        return LocalShards([Samples(self.layout, y, sample_weight, offset)], Pool())

    def shift(self, blocks: Shards) -> tuple[Shards, Array | None]:
        """Return the blocks with their far-off columns moved to zero, and the shifts."""
        X, shifts = self.shifted
        return blocks if shifts is None else blocks.apply(lambda rows: rows._replace(X=X)), shifts

    def by_columns(self, X: Layout) -> ByColumns:
        """Return the shared transpose of `layout` or of the shifted one."""
        return self._by_columns.setdefault(X is self.layout, ByColumns(X))


class PreparedRows(Prepared):
    """A copy of some rows of a matrix, which need no second check."""

    def __init__(self, whole: Prepared, rows: Array) -> None:
        self.shape = len(rows), whole.shape[1]
        self.column_labels = whole.column_labels
        self._precisions = whole._precisions
        self._keep(select_rows(whole.layout, rows), whole.columns)


def shift_columns(X: Layout, shifts: Array) -> Layout:
    """Subtract `shifts`, which are zero for the columns that some row does not store."""
    if isinstance(X, DenseRows):
        return dense_rows(X.values - shifts)
    assert isinstance(X, CsrRows)
    stored = slice(n_entries(X))
    return X._replace(values=frozen(X.values[stored] - shifts[X.indices[stored]]))


def _sample_rows(X: Layout) -> Array:
    return np.arange(SAMPLE_ROWS) * n_rows(X) // SAMPLE_ROWS


def _is_mostly_zeros(X: DenseRows) -> bool:
    """A dense pass is about four times faster per entry; a small one is quick either way."""
    if n_entries(X) < 100_000:
        return False
    return bool(4 * np.count_nonzero(X.values[_sample_rows(X)]) < SAMPLE_ROWS * X.n_columns)


def find_shifts(X: Layout) -> Array | None:
    """Find, in a sample of rows, the columns that are large beside their own spread."""
    if isinstance(X, OnesRows):
        return None
    rows = _sample_rows(X)
    if isinstance(X, DenseRows):
        columns, sample = np.arange(X.n_columns), X.values[rows]
    else:
        columns, sample = _shared_entries(X, rows)
    if not len(columns):
        return None
    low, middle, high = np.sort(sample, axis=0)[[2, SAMPLE_ROWS // 2, -3]].astype(np.float64)
    # A constant of ordinary size, such as a column of ones, is not worth a copy of X.
    far = np.abs(middle) > FAR_FROM_ZERO * np.where(high > low, high - low, 1.0)
    if far.any() and isinstance(X, CsrRows):
        far &= column_counts(X)[columns] == n_rows(X)
    if not far.any():
        return None
    shifts = np.zeros(X.n_columns)
    shifts[columns[far]] = middle[far]
    return shifts


def _shared_entries(X: CsrRows, rows: Array) -> tuple[Array, Array]:
    """Return the columns that all these rows store, and the rows' values in them."""
    starts = X.indptr[rows].astype(np.intp)
    lengths = X.indptr[rows + 1].astype(np.intp) - starts
    stored = np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
    stored = stored[np.argsort(X.indices[stored])]
    columns = X.indices[stored]
    last = len(rows) - 1
    firsts = np.flatnonzero(columns[last:] == columns[: max(len(columns) - last, 0)])
    return columns[firsts], X.values[stored[firsts + np.arange(len(rows))[:, None]]]
