"""The pass that precedes learning from a batch: which features it holds, and their sizes."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastlr.jit import Array, inline, kernel, prefetch
from fastlr.matrix.layouts import Layout, entry, n_entries, span
from fastlr.solvers.sgd.state import (
    ENTRY_MASS,
    MASS,
    N_BATCHES,
    N_RECORDS,
    N_ROWS,
    PIVOT,
    SQUARES,
    STIFFNESS,
    SUM,
    Records,
    State,
)

CACHED = 2**17  # more tallies than this outgrow the cache, and are asked for ahead of use

# The fields of a survey's moments, over all rows so far. SHARE of those rows hold the feature.
SHARE, MEAN, VARIANCE = range(3)


class Survey(NamedTuple):
    """The features of a batch. The first stands for the intercept, with the target's moments."""

    held: Array  # record numbers
    moments: Array
    n_entries: int  # that are not zero
    spread: float  # the sum of the square roots of the shares
    overlap: float  # the sum of their powers of 3/2
    n_off_centre: int  # features whose mean outweighs their spread
    farthest: float  # their largest squared mean over variance


class Census:
    """Adds a batch to a state's statistics, and keeps what is needed to take the batch back."""

    def __init__(self, state: State, X: Layout) -> None:
        state.reserve(n_entries(X))
        self._state, self._X = state, X
        self._totals, self._intercept = state.totals.copy(), state.intercept
        self._size = min(n_entries(X) + 1, len(state.records.columns))
        room = min(self._size, len(state))
        copies = (np.empty((room, *table.shape[1:]), table.dtype) for table in state.records)
        self._saved, self._n_saved = Records(*copies), np.zeros(1, np.int64)

    def take(self, targets: Array, weights: Array) -> Survey:
        state = self._state
        held, tallies = np.empty(self._size, np.uint32), np.empty((self._size, SQUARES + 1))
        counts = _count(self._X, targets, weights, state.slots, held, tallies)
        size, n_rows, entry_mass, n_stored = counts
        held, tallies = held[:size], tallies[:size]
        kept = state.numbers, state.records, state.totals, self._saved, self._n_saved
        summary = _merge(held, tallies, *kept)
        state.totals[N_ROWS] += n_rows
        state.totals[ENTRY_MASS] += entry_mass
        state.totals[N_BATCHES] += 1
        return Survey(held, tallies, n_stored, *summary)

    def undo(self) -> None:
        """Put the state back as it was, whatever has since been learnt from the batch."""
        state, n_saved = self._state, self._n_saved[0]
        new = slice(int(self._totals[N_RECORDS]), len(state))
        state.numbers[state.records.columns[new]] = 0
        for table, saved in zip(state.records[1:], self._saved[1:], strict=True):
            table[self._saved.columns[:n_saved]] = saved[:n_saved]
            table[new] = 0
        state.totals[:], state.intercept = self._totals, self._intercept


@inline
def _open(tallies: Array, slot: Any, x: float) -> None:
    tallies[slot, MASS] = tallies[slot, SUM] = tallies[slot, SQUARES] = 0.0
    tallies[slot, PIVOT] = x


@inline
def _tally(tallies: Array, slot: Any, x: float, weight: float) -> None:
    deviation = x - tallies[slot, PIVOT]
    tallies[slot, MASS] += weight
    tallies[slot, SUM] += weight * deviation
    tallies[slot, SQUARES] += weight * deviation * deviation


@kernel
def _count(
    X: Layout, targets: Array, weights: Array, slots: Array, columns: Array, tallies: Array
) -> tuple[int, int, float, int]:
    """List and tally the batch's columns. Return how many, its rows, and its entries' two sums."""
    size, n_rows, entry_mass, n_stored = 1, 0, 0.0, 0
    for i in range(len(weights)):
        weight, length = weights[i], 0
        if weight == 0:
            continue
        if n_rows == 0:
            _open(tallies, 0, targets[i])
        _tally(tallies, 0, targets[i], weight)
        start, stop = span(X, i)
        if size > CACHED:
            for k in range(start, stop):
                prefetch(tallies, np.int64(slots[entry(X, i, k)[0]]) * tallies.shape[1])
        for k in range(start, stop):
            j, x = entry(X, i, k)
            if x != 0:
                if slots[j] == 0:
                    slots[j], columns[size] = size, j
                    _open(tallies, size, x)
                    size += 1
                _tally(tallies, slots[j], x, weight)
                length += 1
        n_rows += 1
        entry_mass += weight * length
        n_stored += length
    for slot in range(1, size):
        slots[columns[slot]] = 0
    return size, n_rows, entry_mass, n_stored


@inline
def _copy_row(source: Array, r: Any, target: Array, at: int) -> None:
    for field in range(source.shape[1]):
        target[at, field] = source[r, field]


@inline
def _add_tally(stats: Array, r: Any, tallies: Array, slot: int) -> None:
    if stats[r, MASS] == 0:
        stats[r, PIVOT] = tallies[slot, PIVOT]
    mass, shift = tallies[slot, MASS], tallies[slot, PIVOT] - stats[r, PIVOT]
    stats[r, SQUARES] += tallies[slot, SQUARES] + shift * (2 * tallies[slot, SUM] + mass * shift)
    stats[r, SUM] += tallies[slot, SUM] + mass * shift
    stats[r, MASS] += mass


@inline
def _moments(stats: Array, r: Any) -> tuple[float, float, float]:
    share, per_mass = stats[r, MASS] / stats[0, MASS], 1 / stats[r, MASS]
    mean = stats[r, SUM] * per_mass
    variance = max(stats[r, SQUARES] * per_mass - mean * mean, 0.0)
    mean += stats[r, PIVOT]
    return share, share * mean, share * (variance + (1 - share) * mean * mean)


@kernel
def _merge(
    held: Array,
    tallies: Array,
    numbers: Array,
    records: Records,
    totals: Array,
    saved: Records,
    n_saved: Array,
) -> tuple[float, float, int, float]:
    """Add the tallies to the records. In place, columns become records and tallies moments."""
    live, stats = records.live, records.stats
    n_old = n_records = np.uint32(totals[N_RECORDS])
    held[0] = 0
    for slot in range(1, len(held)):
        j = held[slot]
        if numbers[j] == 0:
            numbers[j], records.columns[n_records], live[n_records, STIFFNESS] = n_records, j, 1.0
            n_records = np.uint32(n_records + 1)
        held[slot] = numbers[j]
    totals[N_RECORDS] = n_records

    at, spread, overlap, n_off_centre, farthest = 0, 0.0, 0.0, 0, 0.0
    for slot in range(len(held)):
        r, coming = held[slot], np.int64(held[min(slot + 12, len(held) - 1)])
        prefetch(live, coming * live.shape[1] + 3)
        prefetch(stats, coming * stats.shape[1] + 3)
        if r < n_old:
            saved.columns[at] = r
            _copy_row(live, r, saved.live, at)
            _copy_row(stats, r, saved.stats, at)
            _copy_row(records.sums, r, saved.sums, at)
            at += 1
        _add_tally(stats, r, tallies, slot)
        share, mean, variance = _moments(stats, r)
        tallies[slot, SHARE], tallies[slot, MEAN], tallies[slot, VARIANCE] = share, mean, variance
        spread += math.sqrt(share)
        overlap += math.sqrt(share) * share
        if r and mean * mean > variance:
            n_off_centre += 1
            farthest = max(farthest, mean * mean / variance if variance else 0.0)
    n_saved[0] = at
    return spread, overlap, n_off_centre, farthest
