"""The pass before learning from a batch: how often its features occur, and how large they are.

A feature's frequency is the share of all rows so far, by weight, that hold it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.layouts import Layout, entry, span
from fastlr.runtime.jit import inline, kernel
from fastlr.runtime.types import Array
from fastlr.solvers.sgd.records import (
    N_MOMENTS,
    PIVOT,
    SQUARES,
    SUM,
    Records,
    Totals,
    or_none,
)

NEAR_UNDERFLOW = 1e-250  # A smaller mean square cannot serve as a scale.
ROUNDING_VARIANCE = 1e-30  # A target whose variance is this share of its square is constant.


class Statistics(NamedTuple):
    """What the learning rate depends on. The intercept counts as a feature of every row."""

    scales: Array  # Inverse rates are proportional to these, which are 0 for absent features.
    n_rows: int  # in this batch
    n_features: int  # that the batch holds
    batch_row_length: float  # the mean number of non-zeros in its rows
    row_length: float  # the same in all rows so far, by weight
    squared_norm: float  # of a typical scaled row: the sum of the roots of the frequencies
    overlap: float  # the product of two such rows: the sum of the frequencies to the power 3/2


def add_features(
    X: Layout, weights: Array, records: Records, totals: Totals, adagrad: bool
) -> Statistics:
    """Add a batch to the statistics of its features, and to the totals."""
    scales = np.zeros(len(records.weight))  # It holds the batch's weights until `_make_scales`.
    n_rows, weight, n_entries, entry_weight = _count(X, weights, scales, or_none(records.moments))
    totals.n_batches += 1
    totals.n_rows += n_rows
    totals.weight += weight
    totals.entry_weight += entry_weight
    records.weight[-1] = totals.weight
    moments = or_none(records.moments.ravel())
    n_features, norm, overlap = _make_scales(scales, records.weight, moments, adagrad)
    row_length = 1 + totals.entry_weight / totals.weight
    batch_length = 1 + n_entries / n_rows
    return Statistics(scales, n_rows, n_features, batch_length, row_length, norm, overlap)


def add_target(totals: Totals, target: Array, weights: Array, earlier_weight: float) -> None:
    """Add a batch to the target's mean and variance, by the pairwise update of Chan et al."""
    # Deviations from one of its own values are exactly zero for a constant target.
    pivot = totals.target_mean if earlier_weight else target[weights.argmax()]
    deviations = target - pivot
    shift = np.einsum("i,i", weights, deviations) / totals.weight
    deviations -= shift
    squares = np.einsum("i,i,i", weights, deviations, deviations)
    squares += earlier_weight * (totals.target_variance + shift**2)
    totals.target_mean = float(pivot + shift)
    totals.target_variance = float(squares / totals.weight)


def typical_residual(totals: Totals, intercept: bool) -> float:
    """Return the root mean square of the null model's residuals, or a stand-in if that is 0."""
    if intercept and totals.target_variance > ROUNDING_VARIANCE * totals.target_square:
        return math.sqrt(totals.target_variance)
    return math.sqrt(totals.target_square or 1.0)


def mean_and_variance(records: Records, features: Array) -> tuple[Array, Array]:
    """Return the mean and the variance, over all rows so far, of features that have occurred."""
    weight = records.weight[features]
    frequency = weight / records.weight[-1]
    mean, variance = _nonzero_moments(weight, or_none(records.moments.ravel()), features)
    return frequency * mean, frequency * (variance + (1 - frequency) * mean * mean)


@inline
def scale_of(square: float, frequency: float, adagrad: bool) -> float:
    """Return the scale of a feature whose non-zero values have this mean square."""
    square = square if square > NEAR_UNDERFLOW else 1.0
    return math.sqrt(square) if adagrad else square * math.sqrt(frequency)


@inline
def _nonzero_moments(weight: Any, moments: Array | None, j: Any) -> tuple[Any, Any]:
    """Return the mean and the variance of a feature's non-zero values.

    `moments` is flat, because a loop over it vectorises only if its stride is a constant.
    """
    if moments is None:
        return 1.0, 0.0
    at = N_MOMENTS * j
    per_weight = 1 / weight
    shift = moments[at + SUM] * per_weight
    return moments[at + PIVOT] + shift, abs(moments[at + SQUARES] * per_weight - shift * shift)


@kernel
def _count(
    X: Layout, weights: Array, feature_weights: Array, moments: Array | None
) -> tuple[int, float, int, float]:
    """Return the number and the weight of the rows, and then those of the non-zeros."""
    n_rows = n_entries = 0
    total_weight = entry_weight = 0.0
    for i in range(len(weights)):
        weight = weights[i]
        if weight == 0:
            continue
        start, stop = span(X, i)
        length = 0
        for k in range(start, stop):
            j, x = entry(X, i, k)
            counted = weight if x else 0.0
            feature_weights[j] += counted
            length += x != 0
            if moments is not None:
                pivot = moments[j, PIVOT] if moments[j, PIVOT] else x
                moments[j, PIVOT] = pivot
                moments[j, SUM] += counted * (x - pivot)
                moments[j, SQUARES] += counted * (x - pivot) ** 2
        n_rows += 1
        total_weight += weight
        n_entries += length
        entry_weight += weight * length
    return n_rows, total_weight, n_entries, entry_weight


@kernel
def _make_scales(
    batch: Array, weight: Array, moments: Array | None, adagrad: bool
) -> tuple[int, float, float]:
    """Add the features' weights in `batch` to `weight`, and overwrite them with their scales."""
    n_features = 0
    squared_norm = overlap = 0.0
    per_weight = 1 / weight[-1]
    for j in range(len(weight) - 1):
        weight[j] += batch[j]
        frequency = weight[j] * per_weight if batch[j] else 0.0
        mean, variance = _nonzero_moments(weight[j], moments, j)
        scale = scale_of(variance + mean * mean, frequency, adagrad)
        batch[j] = scale if frequency else 0.0
        n_features += frequency > 0
        squared_norm += math.sqrt(frequency)
        overlap += math.sqrt(frequency) * frequency
    batch[-1] = 1
    return n_features, 1 + squared_norm, 1 + overlap
