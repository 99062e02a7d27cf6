"""The pass that precedes learning from a batch: which features it holds, and their sizes."""

from typing import Any

import numpy as np

from fastlr.jit import Array, inline, kernel
from fastlr.matrix.layouts import Layout, entry, n_entries, span
from fastlr.solvers.sgd.state import (
    BATCH,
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


class Census:
    """Adds a batch to a state's statistics, and keeps what is needed to take the batch back."""

    def __init__(self, state: State, X: Layout) -> None:
        state.reserve(n_entries(X))
        self._state, self._X = state, X
        self._totals, self._intercept = state.totals.copy(), state.intercept
        size = min(n_entries(X) + 1, len(state.records.columns))
        self._held = np.empty(size, np.uint32)
        self._saved = Records(
            np.empty(min(size, len(state)), np.uint32),
            *(np.empty((min(size, len(state)), table.shape[1])) for table in state.records[1:]),
        )
        self._counts = np.zeros(2, np.int64)  # of `_held` and of `_saved`

    def take(self, targets: Array, weights: Array) -> Array:
        """Return the numbers of the records that the batch holds, the intercept's first."""
        state = self._state
        tables = state.numbers, state.records, state.totals, self._held, self._saved, self._counts
        _take(self._X, targets, weights, *tables)
        return self._held[: self._counts[0]]

    def undo(self) -> None:
        """Put the state back as it was, whatever has since been learnt from the batch."""
        state, n_saved = self._state, self._counts[1]
        new = slice(int(self._totals[N_RECORDS]), len(state))
        state.numbers[state.records.columns[new]] = 0
        for table, saved in zip(state.records[1:], self._saved[1:], strict=True):
            table[self._saved.columns[:n_saved]] = saved[:n_saved]
            table[new] = 0
        state.totals[:], state.intercept = self._totals, self._intercept


@inline
def _tally(stats: Array, r: Any, x: float, weight: float) -> None:
    deviation = x - stats[r, PIVOT]
    stats[r, MASS] += weight
    stats[r, SUM] += weight * deviation
    stats[r, SQUARES] += weight * deviation * deviation


@inline
def _copy_row(source: Array, r: Any, target: Array, at: int) -> None:
    for field in range(source.shape[1]):
        target[at, field] = source[r, field]


@inline
def _save(records: Records, r: Any, saved: Records, at: int) -> None:
    saved.columns[at] = r
    _copy_row(records.live, r, saved.live, at)
    _copy_row(records.stats, r, saved.stats, at)
    _copy_row(records.sums, r, saved.sums, at)


@kernel
def _take(
    X: Layout,
    targets: Array,
    weights: Array,
    numbers: Array,
    records: Records,
    totals: Array,
    held: Array,
    saved: Records,
    counts: Array,
) -> None:
    stats, batch, n_records = records.stats, totals[N_BATCHES] + 1, np.uint32(totals[N_RECORDS])
    _save(records, np.uint32(0), saved, 0)
    held[0], n_held, n_saved = 0, 1, 1
    for i in range(len(weights)):
        weight = weights[i]
        if weight == 0:
            continue
        if stats[0, MASS] == 0:
            stats[0, PIVOT] = targets[i]
        _tally(stats, np.uint32(0), targets[i], weight)
        start, stop = span(X, i)
        length = 0
        for k in range(start, stop):
            j, x = entry(X, i, k)
            if x == 0:
                continue
            r = numbers[j]
            if stats[r, BATCH] != batch:  # also true of record 0, which stands for a new feature
                if r:
                    _save(records, r, saved, n_saved)
                    n_saved += 1
                else:
                    r = numbers[j] = n_records
                    n_records = np.uint32(n_records + 1)
                    records.columns[r], records.live[r, STIFFNESS] = j, 1.0
                if stats[r, MASS] == 0:
                    stats[r, PIVOT] = x
                stats[r, BATCH], held[n_held] = batch, r
                n_held += 1
            _tally(stats, r, x, weight)
            length += 1
        totals[N_ROWS] += 1
        totals[ENTRY_MASS] += weight * length
    totals[N_BATCHES], totals[N_RECORDS] = batch, n_records
    counts[0], counts[1] = n_held, n_saved
