"""Keeps the rows of X paired with their targets, weights and offsets, or finds that it cannot.

A lazy frame's rows may come in another order each time that it is computed, as after a shuffle or
a random sample. Columns of one frame are safe, because they are computed in one graph. Any other
input is paired by position, and so must come out the same every time.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import dask
import numpy as np
from dask.base import tokenize
from dask.utils import key_split

from fastlr.dask.arrays import as_arrays, is_dask_frame, is_single, map_row_blocks
from fastlr.validation.blocks import is_dask

# Dask's names for the tasks of shuffles and joins that keep rows in the order of their arrival.
# Two runs of one such graph can agree by chance, and still differ from the graph of another column.
UNORDERED_TASKS = ("shuffle-transfer", "shuffle_transfer", "hash-join-transfer", "zpartd")

_UNPAIRED = (
    "The rows of X cannot be paired with those of y, sample_weight or offset, because {}. Call "
    "persist() once on the frame or array that holds them all, and select each from the result."
)


def pair_rows(X: Any, *vectors: Any, persist: Callable[..., Any] = list) -> list[Any]:
    """Return X and the vectors, with the Dask ones as arrays whose rows are in the same order.

    The caller must compute those arrays together, or pass a `persist` that does so for a list.
    """
    inputs = [X, *(dask.compute(v)[0] if is_dask(v) and is_single(v) else v for v in vectors)]
    partners = [values for values in inputs[1:] if not is_single(values)]
    if partners and _are_of_one_frame(X, partners):
        return persist(as_arrays(*inputs))
    arrays = as_arrays(*(v.optimize() if is_dask_frame(v) else v for v in inputs))
    if not partners:
        return persist(arrays)

    lazy = [k for k, values in enumerate(arrays) if is_dask(values)]
    if any(_is_shuffled(arrays[k]) for k in lazy):
        raise ValueError(_UNPAIRED.format("a lazy shuffle leaves the order of its rows to chance"))
    if not _comes_from_frame(X):
        lazy.remove(0)  # an array's rows have an order, and X is too large to compute twice
    before = _fingerprints([arrays[k] for k in lazy])
    arrays = persist(arrays)
    if _fingerprints([arrays[k] for k in lazy]) != before:
        raise ValueError(_UNPAIRED.format("one of them changes each time that it is computed"))
    if is_dask_frame(X):
        _compare_indexes(X, [v for v in partners if is_dask_frame(v) or hasattr(v, "iloc")])
    return arrays


def _are_of_one_frame(X: Any, partners: list[Any]) -> bool:
    if not all(map(is_dask_frame, (X, *partners))):
        return False
    steps = set(X.__dask_graph__())
    return all(not steps.isdisjoint(partner.__dask_graph__()) for partner in partners)


def _comes_from_frame(X: Any) -> bool:
    """An array that was made of a frame has a layer named after the frame's `values`."""
    return is_dask_frame(X) or any("values-" in str(name) for name in X.dask.layers)


def _is_shuffled(array: Any) -> bool:
    layers = [layer for layer in array.dask.layers.values() if layer.is_materialized()]
    names = {key_split(key) for layer in layers for key in layer}
    return any(task in name for name in names for task in UNORDERED_TASKS)


def _fingerprints(arrays: list[Any]) -> Any:
    return dask.compute(*(map_row_blocks(tokenize, array) for array in arrays))


def _compare_indexes(X: Any, partners: list[Any]) -> None:
    """Catch columns that were persisted or computed apart, by their rows' labels.

    An index in rising order may only count the rows, so it says nothing.
    """
    if not partners:
        return
    own = _describe_partitions(X)
    heights = [height for height, _ in own]
    for partner in partners:
        if is_dask(partner):
            other = _describe_partitions(partner)
        else:
            edges = np.cumsum([0, *heights])
            other = [_describe(partner.index[a:b]) for a, b in pairwise(edges)]
        if [height for height, _ in other] != heights:
            continue
        for (_, mine), (_, theirs) in zip(own, other, strict=True):
            if mine and theirs and mine != theirs:
                raise ValueError(_UNPAIRED.format("their indexes are in different orders"))


def _describe_partitions(frame: Any) -> Any:
    return dask.compute(*map(dask.delayed(_describe), frame.index.to_delayed()))


def _describe(index: Any) -> tuple[int, str | None]:
    """Return the length of an index, and a fingerprint of it unless it is in rising order."""
    return len(index), None if index.is_monotonic_increasing else tokenize(np.asarray(index))
