"""The gate for a Dask array: each block of rows is checked and packed on the worker that has it."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.core import flatten
from distributed import futures_of, get_client

from fastlr.dask.shards import Block, ClusterShards
from fastlr.matrix.columns import column_counts, select_columns
from fastlr.matrix.layouts import Layout, n_entries, to_scipy
from fastlr.matrix.products import gram_cost
from fastlr.matrix.shards import Shards
from fastlr.objective.problem import Samples, Sizes
from fastlr.runtime.lazy import lazy
from fastlr.runtime.types import Array
from fastlr.validation.blocks import is_dask, refuse_dask
from fastlr.validation.frames import column_labels, column_precisions, is_frame, precision
from fastlr.validation.matrix import check_matrix
from fastlr.validation.prepared import Prepared, find_shifts, shift_columns
from fastlr.validation.values import as_floats, densified


class PreparedBlocks(Prepared):
    """A Dask array whose blocks are held on the workers of the current client.

    Attributes
    ----------
    heights : tuple of int
        The number of rows in each block that has any.
    """

    on_cluster = True

    def __init__(self, X: Any) -> None:
        try:
            self.client = get_client()
        except ValueError:
            raise ValueError(
                "X is a Dask array, and there is no distributed.Client to fit it on. Start one, "
                "or pass X.compute() to fit in this process."
            ) from None
        self.column_labels = column_labels(X)
        self._precisions = column_precisions(X) if is_frame(X) else precision(X.dtype)
        grid = self._hold(as_matrix(X))
        shapes = self.client.gather(self.client.map(_shape, grid, pure=False))
        self._grid = [row for row, (height, _) in zip(grid, shapes, strict=True) if height]
        self.heights = tuple(height for height, _ in shapes if height)
        widths = {width for height, width in shapes if height}
        if not widths:
            raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
        if len(widths) > 1:
            raise ValueError(f"The blocks of X differ in their number of columns: {widths}.")
        self.shape = sum(self.heights), widths.pop()

        self.columns = slice(None)
        self._survey: _Survey = self.blocks(None, None, None).sum(_Survey)
        entries, cost = self._survey.sizes
        self.sizes = Sizes(self.shape[0], int(entries), cost)
        self._survey.used[0] = True  # a matrix keeps at least one column
        if 2 * np.count_nonzero(self._survey.used) <= self.shape[1]:  # as with hashed features
            self.columns = np.flatnonzero(self._survey.used)

    @lazy
    def layout(self) -> Layout:
        refuse_dask()

    @property
    def n_columns(self) -> int:
        return self.shape[1] if isinstance(self.columns, slice) else len(self.columns)

    @property
    def local_entries(self) -> int:
        return 0

    def blocks(self, y: Any, sample_weight: Any, offset: Any) -> Shards:
        vectors = {"y": y, "sample_weight": sample_weight, "offset": offset}
        pieces = [self._pieces(values, name) for name, values in vectors.items()]
        held = self.client.map(_block, self._grid, *pieces, key="fastlr-block", pure=False)
        blocks = ClusterShards(self.client, held).apply(_check_block)
        return blocks if isinstance(self.columns, slice) else blocks.apply(_select, self.columns)

    def shift(self, blocks: Shards) -> tuple[Shards, Array | None]:
        if self._survey.shifts is None:
            return blocks, None
        shifts = self._survey.shifts[self.columns]
        return blocks.apply(_shift, shifts), shifts

    def _pieces(self, values: Any, name: str) -> list[Any]:
        """Return futures of the entries that go with each block, or copies of a single value."""
        if is_single(values):
            return [dask.compute(values)[0]] * len(self.heights)
        return [row[0] for row in self._hold(align(values, name, self.heights))]

    def _hold(self, array: Any) -> list[list[Any]]:
        """Keep an array on the workers, and return the futures of each row of its chunks."""
        held = self.client.persist(array)
        futures = {future.key: future for future in futures_of(held)}
        return [[futures[key] for key in flatten([row])] for row in held.__dask_keys__()]


def is_single(values: Any) -> bool:
    """Whether one value, or None, stands for all rows."""
    return values is None or np.isscalar(values) or getattr(values, "ndim", 1) == 0


def as_array(values: Any) -> Any:
    """Return a Dask array, frame or series as an array."""
    if isinstance(values, da.Array):
        return values
    if values.ndim == 1 and not isinstance(values.dtype, np.dtype):  # such as strings
        return values.map_partitions(np.asarray, object)
    return values.to_dask_array()


def as_matrix(X: Any) -> Any:
    X = as_array(X)
    if X.ndim != 2:
        raise ValueError(f"X must be a 2D array, but it has shape {X.shape}.")
    return X


def with_known_chunks(values: Any) -> Any:
    """Return a Dask array whose shape is known, which costs a pass if it was not."""
    values = as_array(values)
    return values.copy().compute_chunk_sizes() if np.isnan(values.size) else values


def align(values: Any, name: str, heights: Sequence[int]) -> Any:
    """Return a Dask array with a chunk for each block of X, from any vector or table."""
    values = with_known_chunks(values) if is_dask(values) else as_floats(densified(values), name)
    if values.shape[:1] != (sum(heights),):
        raise ValueError(f"{name} has shape {values.shape}, but X has {sum(heights)} rows.")
    chunks = tuple(heights), *((size,) for size in values.shape[1:])
    return values.rechunk(chunks) if is_dask(values) else da.from_array(values, chunks, name=False)


def join(row: list[Any]) -> Any:
    """Put the chunks of a block of rows side by side."""
    if len(row) == 1:
        return row[0]
    if any(map(sp.issparse, row)):
        return sp.hstack([to_scipy(check_matrix(chunk)) for chunk in row if chunk.shape[1]], "csr")
    return np.hstack(row)


def _shape(row: list[Any]) -> tuple[int, int]:
    return row[0].shape[0], sum(chunk.shape[1] for chunk in row)


def _block(row: list[Any], *vectors: Any) -> Block:
    return Block((join(row), *vectors))


def _check_block(rows: tuple[Any, ...]) -> Samples:
    return Samples(check_matrix(rows[0]), *rows[1:])


def _select(rows: Samples, columns: Array) -> Samples:
    return rows._replace(X=select_columns(rows.X, columns))


def _shift(rows: Samples, shifts: Array) -> Samples:
    return rows._replace(X=shift_columns(rows.X, shifts))


class _Survey:
    """The columns that any block uses, and the shifts of those that are far from zero in all."""

    def __init__(self, rows: Samples) -> None:
        self.used = column_counts(rows.X) > 0
        self.shifts = find_shifts(rows.X)
        self.sizes = np.array([n_entries(rows.X), gram_cost(rows.X)])

    def __add__(self, other: "_Survey") -> "_Survey":
        both = copy(self)
        both.used, both.sizes, both.shifts = self.used | other.used, self.sizes + other.sizes, None
        if self.shifts is not None and other.shifts is not None:
            shifts = np.where(other.shifts, self.shifts, 0.0)
            both.shifts = shifts if shifts.any() else None
        return both
