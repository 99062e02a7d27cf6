"""The estimators' work on rows, for Dask arrays: labels, weights and lazy predictions."""

from collections.abc import Callable
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np

from fastlr.dask.input import PreparedBlocks, align, as_matrix, is_single, join, with_known_chunks
from fastlr.estimators.labels import Labels, class_factors, encode, require_two
from fastlr.runtime.types import Array
from fastlr.validation.values import check_block_weights, require_weight


def check_labels(A: Any, y: Any, sample_weight: Any, class_weight: Any) -> Labels:
    """Do as `labels.check_labels`, for a Dask `y`. Only the classes come to the client."""
    y = A.client.persist(align(y, "y", A.heights))
    if y.shape[1:] not in ((), (1,)):
        raise ValueError("A multi-label y cannot be distributed. Fit one label at a time.")
    y, weights = y[:, 0] if y.ndim == 2 else y, _check_weights(A, sample_weight)
    tallies = map(dask.delayed(_tally), y.to_delayed(), weights.to_delayed())
    found, sums = map(np.concatenate, zip(*_compute(A, list(tallies)), strict=True))
    classes, places = encode(found, len(found))
    totals = np.bincount(places, sums)
    require_weight(totals.sum())
    factors = np.ones(len(classes))
    if class_weight is not None:
        factors = class_factors(class_weight, classes, totals)
    require_weight(float(totals @ factors))
    require_two(classes)

    codes = y.map_blocks(_places, classes=classes, meta=np.empty(0, np.intp))
    weights = weights * codes.map_blocks(factors.take, meta=np.empty(0))
    return Labels(classes, codes, weights)


def check_targets(A: Any, y: Any, sample_weight: Any) -> tuple[Any, float]:
    """Return `y` in step with the blocks, and the total weight."""
    [total] = _compute(A, [_check_weights(A, sample_weight).sum()])
    require_weight(total)
    targets = align(y, "y", A.heights)
    if targets.ndim > 2 or not targets.size:
        raise ValueError(f"y has shape {targets.shape}, but must be a vector or a table.")
    return A.client.persist(targets), total


def _check_weights(A: PreparedBlocks, sample_weight: Any) -> Any:
    if is_single(sample_weight):
        return da.full(A.shape[0], check_block_weights(sample_weight, 1)[0], chunks=(A.heights,))
    weights = align(sample_weight, "sample_weight", A.heights)
    return weights.map_blocks(
        lambda block: check_block_weights(block, len(block)),
        drop_axis=range(1, weights.ndim),
        meta=np.empty(0),
    )


def _compute(A: PreparedBlocks, values: list[Any]) -> list[Any]:
    return A.client.compute(values, sync=True)


def _tally(y: Array, weights: Array) -> tuple[Array, Array]:
    classes, codes = encode(y, len(y))
    return classes, np.bincount(codes, weights)


def _places(y: Array, classes: Array) -> Array:
    own, codes = encode(y, len(y))
    return np.searchsorted(classes, own)[codes]


def map_rows(predict: Callable[..., Array], X: Any, offset: Any, n_features: int) -> Any:
    """Return `predict(block, offset)` for each block of rows, as a lazy array."""
    X = as_matrix(X)
    if offset is not None:
        X = with_known_chunks(X)
        offset = align(offset, "offset", X.chunks[0])
    empty = predict(np.zeros((1, n_features)), None)[:0]
    return da.blockwise(
        _predict_block,
        "ik"[: empty.ndim],
        X,
        "ij",
        offset,
        None if offset is None else "il"[: offset.ndim],
        new_axes={"k": empty.shape[1]} if empty.ndim == 2 else {},
        align_arrays=False,
        meta=empty,
        name=f"fastlr-predict-{uuid4().hex}",
        predict=predict,
        empty=empty,
    )


def _predict_block(row: list[Any], offset: Any, predict: Callable[..., Array], empty: Array) -> Any:
    if not row[0].shape[0]:
        return empty
    return predict(join(row), offset[0] if isinstance(offset, list) else offset)
