"""Applies a fitted model to each block of rows. This needs no client."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import dask
import dask.array as da
import numpy as np

from fastlr.dask.arrays import align, align_labels, join, map_row_blocks, with_known_heights
from fastlr.dask.pairing import pair_rows
from fastlr.dask.targets import block_weights
from fastlr.runtime.types import Array


class Predictor(NamedTuple):
    """A method of a fitted model."""

    predict: Callable[[Any, Any], Array]  # It takes a block of X, and that block's offset.
    n_features: int


def map_rows(predictor: Predictor, X: Any, offset: Any) -> Any:
    """Return the predictions for each block of rows, as a lazy array."""
    X, offset = pair_rows(X, offset)
    if np.ndim(offset):
        X, offset = with_known_heights(X, offset)
    return _predictions(predictor, X, offset)


def summarize_predictions(
    summarize: Callable[[Array, Array, Array], Any],
    predictor: Predictor,
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
) -> list[Any]:
    """Return `summarize(y, predictions, weights)` for each block of rows that has any weight."""
    X, y, sample_weight, offset = with_known_heights(*pair_rows(X, y, sample_weight, offset))
    heights = X.chunks[0]
    summaries = map_row_blocks(
        partial(_summarize_block, summarize),
        align_labels(y, "y", heights),
        _predictions(predictor, X, offset),
        block_weights(sample_weight, heights),
    )
    return [summary for summary in dask.compute(*summaries) if summary is not None]


def _predictions(predictor: Predictor, X: Any, offset: Any) -> Any:
    predict, n_features = predictor
    offset_axes = None
    if np.ndim(offset):
        offset = align(offset, "offset", X.chunks[0])
        offset_axes = "il"[: offset.ndim]
    # One made-up row shows the type and the width of the predictions.
    empty = predict(np.zeros((1, n_features)), None)[:0]
    return da.blockwise(
        _predict_block,
        "ik"[: empty.ndim],
        X,
        "ij",
        offset,
        offset_axes,
        new_axes={"k": empty.shape[1]} if empty.ndim == 2 else {},
        align_arrays=False,
        meta=empty,
        name=f"fastlr-predict-{uuid4().hex}",
        predict=predict,
        empty=empty,
    )


def _predict_block(row: list[Any], offset: Any, predict: Any, empty: Array) -> Array:
    if not row[0].shape[0]:
        return empty
    return predict(join(row), offset[0] if isinstance(offset, list) else offset)


def _summarize_block(summarize: Callable[..., Any], *rows: list[Array]) -> Any:
    y, predictions, weights = map(join, rows)
    return summarize(y, predictions, weights) if weights.any() else None
