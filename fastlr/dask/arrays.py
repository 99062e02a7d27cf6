"""Turns Dask's frames into arrays, and cuts vectors into the same blocks of rows as X."""

from collections.abc import Callable, Sequence
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.highlevelgraph import HighLevelGraph

from fastlr.matrix.layouts import to_scipy
from fastlr.validation import frames
from fastlr.validation.blocks import is_dask
from fastlr.validation.matrix import check_matrix
from fastlr.validation.values import as_floats, densified


def is_single(values: Any) -> bool:
    """Whether one value, or None, stands for all rows."""
    return values is None or np.isscalar(values) or getattr(values, "ndim", 1) == 0


def is_dask_frame(values: Any) -> bool:
    """Whether this is a Dask frame or series."""
    return is_dask(values) and not isinstance(values, da.Array)


def as_arrays(X: Any, *vectors: Any) -> list[Any]:
    """Return X and the vectors with each Dask frame or series as an array.

    The frames' graphs are taken as they are, so a step that they have in common is one task.
    """
    if X.ndim != 2:
        raise ValueError(f"X must be a 2D array, but it has {X.ndim} dimension(s).")
    if is_dask_frame(X):
        frames.check_column_types(X, "X")
    steps: dict[Any, Any] = {}
    for frame in filter(is_dask_frame, (X, *vectors)):
        steps.update(frame.__dask_graph__())
    common = HighLevelGraph.from_collections(f"fastlr-frames-{uuid4().hex}", steps)

    def as_array(values: Any, convert: Callable[[Any], Any]) -> Any:
        if not is_dask_frame(values):
            return values
        widths = [len(values.columns)] if values.ndim == 2 else []
        # Only the blocks show whether pandas' own types turn into numbers or into objects.
        meta = np.empty((0,) * values.ndim, object)
        return _map_partitions(convert, values, common, widths, meta)

    return [as_array(X, _as_matrix), *(as_array(values, np.asarray) for values in vectors)]


def encode_partitions(frame: Any, encode: Callable[[Any], Any], width: int) -> Any:
    """Return a lazy array, whose blocks are the CSR matrices that `encode` makes of a frame's."""
    _require_frame(frame)

    def convert(partition: Any) -> Any:
        return encode(partition) if len(partition) else sp.csr_matrix((0, width))

    frame = frame.optimize()
    steps = HighLevelGraph.from_collections(f"fastlr-frames-{uuid4().hex}", frame.__dask_graph__())
    return _map_partitions(convert, frame, steps, [width], sp.csr_matrix((0, 0)))


def spaced_rows(frame: Any, n_rows: int) -> Any:
    """Compute about so many rows of a frame, evenly spaced within each partition."""
    _require_frame(frame)
    share = -(-n_rows // frame.npartitions)
    thinned = frame.map_partitions(lambda rows: rows.iloc[:: len(rows) // share + 1], meta=frame)
    return thinned.compute()


def _require_frame(X: Any) -> None:
    if not is_dask_frame(X) or X.ndim != 2:
        raise ValueError("X must be a Dask frame, since its columns are found by name.")


def _map_partitions(
    convert: Callable[[Any], Any], frame: Any, steps: Any, widths: list[int], meta: Any
) -> Any:
    """Return an array with a block for each partition, which the graph `steps` computes."""
    name = f"fastlr-values-{uuid4().hex}"
    partitions = enumerate(frame.__dask_keys__())
    tasks = {(name, k, *[0] * len(widths)): (convert, key) for k, key in partitions}
    needs = steps.dependencies | {name: set(steps.layers)}
    graph = HighLevelGraph(steps.layers | {name: tasks}, needs)
    chunks = (np.nan,) * len(tasks), *((width,) for width in widths)
    return da.Array(graph, name, chunks, meta=meta)


def _as_matrix(partition: Any) -> Any:
    if frames.is_sparse_frame(partition):
        return frames.to_sparse(partition)
    return as_floats(partition, "X", keep_float32=True)


def map_row_blocks(function: Callable[..., Any], *arrays: Any) -> list[Any]:
    """Return a delayed `function(*blocks)` for each block of rows. A block is a list of chunks."""
    # Optimising the arrays one by one would duplicate the steps that they have in common.
    grids = [array.to_delayed(optimize_graph=False) for array in arrays]
    rows = [grid.reshape(len(grid), -1).tolist() for grid in grids]
    return [dask.delayed(function)(*blocks) for blocks in zip(*rows, strict=True)]


def with_known_heights(*values: Any) -> list[Any]:
    """Count the rows in the blocks of any Dask arrays that do not know them, in one pass."""
    unknown = [k for k, array in enumerate(values) if is_dask(array) and np.isnan(array.size)]
    shapes = dask.compute(*(map_row_blocks(_chunk_shapes, values[k]) for k in unknown))
    known = list(values)
    for k, grid in zip(unknown, shapes, strict=True):
        array = values[k]
        heights = tuple(row[0][0] for row in grid)
        widths = [tuple(shape[1] for shape in grid[0])] if array.ndim == 2 else array.chunks[1:]
        known[k] = da.Array(array.dask, array.name, (heights, *widths), meta=array)
    return known


def _chunk_shapes(row: list[Any]) -> list[tuple[int, ...]]:
    return [chunk.shape for chunk in row]


def align(values: Any, name: str, heights: Sequence[int]) -> Any:
    """Return a Dask array with a chunk for each block of X, from any vector or table."""
    if is_dask(values):
        [values] = with_known_heights(values)
        return _cut(values, name, heights)
    return align_labels(as_floats(densified(values), name), name, heights)


def align_labels(values: Any, name: str, heights: Sequence[int]) -> Any:
    """Do as `align`, for values that need not be numbers."""
    if is_dask(values):
        return align(values, name, heights)
    return _cut(np.asarray(densified(values)), name, heights)


def _cut(values: Any, name: str, heights: Sequence[int]) -> Any:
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
