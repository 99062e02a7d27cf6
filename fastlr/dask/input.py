"""Prepares a Dask array: each block of rows is checked and packed on the worker that has it."""

from functools import partial
from typing import Any

import numpy as np
from dask.core import flatten
from distributed import futures_of, get_client

from fastlr.dask.arrays import align, is_dask_frame, is_single, join, with_known_heights
from fastlr.dask.pairing import pair_rows
from fastlr.dask.shards import Block, ClusterShards
from fastlr.matrix.columns import column_counts, select_columns
from fastlr.matrix.layouts import Layout, n_entries
from fastlr.matrix.products import gram_cost
from fastlr.matrix.shards import Shards, Sums
from fastlr.objective.data import Samples, Sizes
from fastlr.runtime.types import Array
from fastlr.validation.blocks import is_dask, refuse_dask
from fastlr.validation.frames import column_labels, column_precisions, precision
from fastlr.validation.matrix import check_matrix
from fastlr.validation.shifts import find_shifts, shift_columns


def prepare_blocks(X: Any, *vectors: Any) -> tuple[Any, ...]:
    """Return X prepared on the current client, and the vectors paired with its rows."""
    try:
        client = get_client()
    except ValueError:
        raise ValueError(
            "X is a Dask array, and there is no distributed.Client to fit it on. Start one, "
            "or pass X.compute() to fit in this process."
        ) from None
    array, *paired = pair_rows(X, *vectors, persist=partial(_persist, client))
    precisions = column_precisions(X) if is_dask_frame(X) else precision(X.dtype)
    return PreparedBlocks(client, array, column_labels(X), precisions), *with_known_heights(*paired)


def _persist(client: Any, values: list[Any]) -> list[Any]:
    """Compute the Dask arrays among these values in one graph, and keep them on the workers."""
    # Optimising may copy a step that the arrays share, and each copy may draw its own order.
    held = iter(client.persist(list(filter(is_dask, values)), optimize_graph=False))
    return [next(held) if is_dask(each) else each for each in values]


class PreparedBlocks:
    """A Dask array whose blocks are held on the workers of the current client.

    It offers `build_problem` what `Prepared` does, but no `layout` of all rows.

    Attributes
    ----------
    heights : tuple of int
        The number of rows in each block that has any.
    """

    on_cluster = True

    def __init__(self, client: Any, X: Any, labels: Array | None, precisions: Any) -> None:
        self.client = client
        self.column_labels = labels
        self._precisions = precisions
        grid = self._hold(X)
        shapes = self.client.gather(self.client.map(_shape, grid, pure=False))
        self._grid = [row for row, (height, _) in zip(grid, shapes, strict=True) if height]
        self.heights = tuple(height for height, _ in shapes if height)
        widths = {width for height, width in shapes if height}
        if not widths:
            raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
        if len(widths) > 1:
            raise ValueError(f"The blocks of X differ in their number of columns: {widths}.")
        self.shape = sum(self.heights), widths.pop()

        self.columns: Array | slice = slice(None)
        used, entries, cost = self.blocks(None, None, None).sum(_survey)
        self.sizes = Sizes(self.shape[0], int(entries), cost)
        used[0] = True  # A matrix keeps at least one column.
        # Most hashed features are empty. Dropping them shortens every message.
        if 2 * np.count_nonzero(used) <= self.shape[1]:
            self.columns = np.flatnonzero(used)

    @property
    def layout(self) -> Layout:
        refuse_dask()

    @property
    def n_columns(self) -> int:
        return self.shape[1] if isinstance(self.columns, slice) else len(self.columns)

    @property
    def precisions(self) -> Array:
        return np.broadcast_to(self._precisions, self.shape[1])[self.columns]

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
        """Shift the columns that are far from zero in every block that has weight."""
        found = blocks.sum(
            lambda rows: [find_shifts(rows.X, rows.weights)] if rows.weights.any() else []
        )
        if any(shifts is None for shifts in found):
            return blocks, None
        shifts = found[0] * np.all(found, axis=0)
        return (blocks.apply(_shift, shifts), shifts) if shifts.any() else (blocks, None)

    def _pieces(self, values: Any, name: str) -> list[Any]:
        """Return futures of the entries that go with each block, or copies of a single value."""
        if is_single(values):
            return [values] * len(self.heights)
        return [row[0] for row in self._hold(align(values, name, self.heights))]

    def _hold(self, array: Any) -> list[list[Any]]:
        """Keep an array on the workers, and return the futures of each row of its chunks."""
        held = self.client.persist(array)
        futures = {future.key: future for future in futures_of(held)}
        return [[futures[key] for key in flatten([row])] for row in held.__dask_keys__()]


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


def _survey(rows: Samples) -> Sums:
    """Return which columns are in use, and the sizes."""
    return Sums([column_counts(rows.X) > 0, n_entries(rows.X), gram_cost(rows.X)])
