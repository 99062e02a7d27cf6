"""Checks targets, labels and weights on the workers. Only their totals come to the client."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from fastlr.dask.arrays import align, is_single, map_row_blocks
from fastlr.runtime.types import Array
from fastlr.validation.values import check_block_weights, require_weight

type Encode = Callable[
    [Array, int], tuple[Array, Array]
]  # returns the classes, and each row's place


def block_weights(sample_weight: Any, heights: Sequence[int]) -> Any:
    """Return the weights as a Dask vector in these blocks, each of which checks itself."""
    if is_single(sample_weight):
        weight = check_block_weights(sample_weight, 1)[0]
        return da.full(sum(heights), weight, chunks=(tuple(heights),))
    weights = align(sample_weight, "sample_weight", heights)
    return weights.map_blocks(
        lambda block: check_block_weights(block, len(block)),
        drop_axis=range(1, weights.ndim),
        meta=np.empty(0),
    )


def check_block_targets(A: Any, y: Any, sample_weight: Any) -> tuple[Any, float]:
    """Return `y` in step with the blocks, and the total weight."""
    total = A.client.compute(block_weights(sample_weight, A.heights).sum(), sync=True)
    require_weight(total)
    targets = align(y, "y", A.heights)
    if targets.ndim > 2 or not targets.size:
        raise ValueError(f"y has shape {targets.shape}, but must be a vector or a table.")
    return A.client.persist(targets), total


class BlockLabels:
    """Class labels and row weights in the blocks of a prepared Dask array.

    Attributes
    ----------
    classes : ndarray
        The labels that occur, sorted.
    totals : ndarray
        The weight of each class.
    codes : Dask array
        Each row's place in `classes`.
    weights : Dask array
        The weight of each row.
    """

    def __init__(self, A: Any, y: Any, sample_weight: Any, encode: Encode) -> None:
        y = A.client.persist(align(y, "y", A.heights))
        if y.shape[1:] not in ((), (1,)):
            raise ValueError("A multi-label y cannot be distributed. Fit one label at a time.")
        if y.ndim == 2:
            y = y[:, 0]
        self.weights = block_weights(sample_weight, A.heights)
        tallies = map_row_blocks(partial(_tally, encode), y, self.weights)
        found, sums = map(np.concatenate, zip(*A.client.compute(tallies, sync=True), strict=True))
        self.classes, places = encode(found, len(found))
        self.totals = np.bincount(places, sums)
        find_places = partial(_places, encode, self.classes)
        self.codes = y.map_blocks(find_places, meta=np.empty(0, np.intp))

    def by_row(self, by_class: Array) -> Any:
        """Return a Dask vector that gives each row the entry of its class."""
        return self.codes.map_blocks(by_class.take, meta=by_class[:0])


def _tally(encode: Encode, y: list[Array], weights: list[Array]) -> tuple[Array, Array]:
    classes, codes = encode(y[0], len(y[0]))
    return classes, np.bincount(codes, weights[0])


def _places(encode: Encode, classes: Array, y: Array) -> Array:
    own, codes = encode(y, len(y))
    return np.searchsorted(classes, own)[codes]
