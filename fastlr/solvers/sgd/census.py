"""The pass that precedes learning from a batch: how often its features occur, and their sizes."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.layouts import Layout, entry, span
from fastlr.runtime.jit import inline, kernel, prefetch
from fastlr.runtime.types import Array
from fastlr.solvers.sgd.records import CACHED, N_MOMENTS, PIVOT, SQUARES, SUM, Records
from fastlr.solvers.sgd.state import Totals

NEGLIGIBLE = 1e-250  # a mean square that is close to underflow


class Census(NamedTuple):
    """A feature's share is that of all rows so far, by weight, which hold it."""

    scales: Array  # what each inverse step is proportional to; 0 for those that the batch lacks
    n_entries: int  # that are not zero
    spread: float  # the sum of the square roots of the shares
    overlap: float  # the sum of their powers of 3/2
    n_features: int  # that the batch holds
    n_common: int  # those with a share above a half


def take_census(
    X: Layout, weights: Array, records: Records, totals: Totals, by_feature: bool
) -> Census:
    """Add a batch to the statistics of its features, and to the totals."""
    tally, moments = np.zeros(len(records.mass)), records.moments if records.moments.size else None
    n_rows, mass, n_entries, entry_mass = _count(X, weights, tally, moments)
    totals.n_batches += 1
    totals.n_rows += n_rows
    totals.mass += mass
    totals.entry_mass += entry_mass
    records.mass[-1] = totals.mass
    spread, overlap, *counts = _survey(tally, records.mass, _flat_moments(records), by_feature)
    tally[-1] = 1
    return Census(tally, n_entries, 1 + spread, 1 + overlap, *counts)


def add_target(totals: Totals, target: Array, weights: Array) -> None:
    """Update the target's moments with the batch whose census was the last."""
    deviations = target - totals.target_mean
    shift = np.einsum("i,i", weights, deviations) / totals.mass
    deviations -= shift
    earlier = (1 - weights.sum() / totals.mass) * (totals.target_variance + shift**2)
    squares = np.einsum("i,i,i", weights, deviations, deviations)
    totals.target_mean += float(shift)
    totals.target_variance = float(earlier + squares / totals.mass)


def mean_and_variance(records: Records, which: Array) -> tuple[Array, Array]:
    """Return these for some features that have occurred, over all rows so far."""
    mass = records.mass[which]
    share = mass / records.mass[-1]
    mean, variance = _sizes(mass, _flat_moments(records), which)
    return share * mean, share * (variance + (1 - share) * mean * mean)


def _flat_moments(records: Records) -> Array | None:
    """A loop over them vectorises only if it knows their stride."""
    return records.moments.ravel() if records.moments.size else None


@inline
def _sizes(mass: Any, moments: Array | None, j: Any) -> tuple[Any, Any]:
    """Return the mean and the variance of a feature's non-zero values."""
    if moments is None:
        return 1.0, 0.0
    at, per_mass = N_MOMENTS * j, 1 / mass
    mean = moments[at + SUM] * per_mass
    return mean + moments[at + PIVOT], abs(moments[at + SQUARES] * per_mass - mean * mean)


@inline
def scale_of(square: float, share: float, by_feature: bool) -> float:
    """Return the scale of a feature whose non-zero values have this mean square."""
    square = square if square > NEGLIGIBLE else 1.0
    return math.sqrt(square) if by_feature else square * math.sqrt(share)


@kernel
def _count(
    X: Layout, weights: Array, tally: Array, moments: Array | None
) -> tuple[int, float, int, float]:
    """Return the number and the weight of the rows, and then of the non-zeros."""
    n_rows, mass, n_entries, entry_mass = 0, 0.0, 0, 0.0
    for i in range(len(weights)):
        weight, length = weights[i], 0
        if weight == 0:
            continue
        start, stop = span(X, i)
        if moments is not None and moments.size > CACHED:
            for k in range(start, stop):
                prefetch(tally, entry(X, i, k)[0])
                prefetch(moments, np.int64(entry(X, i, k)[0]) * moments.shape[1])
        for k in range(start, stop):
            j, x = entry(X, i, k)
            held = weight if x else 0.0
            tally[j] += held
            length += x != 0
            if moments is not None:
                pivot = moments[j, PIVOT] = moments[j, PIVOT] if moments[j, PIVOT] else x
                moments[j, SUM] += held * (x - pivot)
                moments[j, SQUARES] += held * (x - pivot) ** 2
        n_rows, mass = n_rows + 1, mass + weight
        n_entries, entry_mass = n_entries + length, entry_mass + weight * length
    return n_rows, mass, n_entries, entry_mass


@kernel
def _survey(
    tally: Array, mass: Array, moments: Array | None, by_feature: bool
) -> tuple[float, float, int, int]:
    """Add the tally to `mass`, and turn it into scales."""
    spread, overlap, n_features, n_common, per_mass = 0.0, 0.0, 0, 0, 1 / mass[-1]
    for j in range(len(mass) - 1):
        mass[j] += tally[j]
        share = mass[j] * per_mass if tally[j] else 0.0
        mean, variance = _sizes(mass[j], moments, j)
        scale = scale_of(variance + mean * mean, share, by_feature)
        tally[j] = scale if share else 0.0
        spread += math.sqrt(share)
        overlap += math.sqrt(share) * share
        n_features += share > 0
        n_common += share > 0.5
    return spread, overlap, n_features, n_common
