"""A shortcut through `steps.run_rows`, for long runs of rows under one penalty for all features.

The "auto" rule changes its steps slowly, so over a stretch of rows they can be held still. A
feature then needs only its stiffness and its pulls, in a table small enough to stay in the cache.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlr.jit import Array, inline, kernel, prefetch
from fastlr.matrix.layouts import Layout, entry, is_dense, prefetch_entry, span
from fastlr.matrix.rows import LINE
from fastlr.model.losses import AnyLoss, evaluate, width
from fastlr.model.penalty import shrink
from fastlr.solvers.row_order import coming_row, next_row
from fastlr.solvers.sgd.state import BARRIER, CLOCK, ENERGY, PULL, SCALE, STIFFNESS, Records
from fastlr.solvers.sgd.steps import TARGET, WEIGHT, bend_of, restiffen

CACHED = 2**19  # a longer table outgrows the cache, so its entries are asked for ahead of use


class Stretch(NamedTuple):
    table: Array  # flat: for each column of X, the stiffness and then the pulls
    l1: float
    l2: float
    centring: Layout  # one row, which is added to every row of X
    shifts: Array  # the same, negated, with an entry for each column; or empty


@inline
def _prefetch_coming(records: Records, held: Array, at: int, n: int, table: Array) -> None:
    prefetch(table, np.int64(records.columns[held[min(at + 24, len(held) - 1)]]) * (n + 1))


@kernel
def pack(records: Records, totals: Array, held: Array, level: float, table: Array) -> None:
    """Set the steps of the records to this level, and copy them to `table`."""
    live, n = records.live, records.live.shape[1] - PULL
    for at in range(len(held)):
        _prefetch_coming(records, held, at, n, table)
        r = held[at]
        barrier = totals[BARRIER] if r else 0.0
        for c in range(n):
            restiffen(live, r, c, totals[CLOCK], barrier, live[r, SCALE] * level)
        live[r, STIFFNESS] = live[r, SCALE] * level
        if r:
            start = np.uint64(records.columns[r] * (n + 1))
            table[start] = live[r, STIFFNESS]
            for c in range(n):
                table[start + np.uint64(c + 1)] = live[r, PULL + c]


@kernel
def unpack(records: Records, held: Array, table: Array) -> None:
    live, n = records.live, records.live.shape[1] - PULL
    for at in range(1, len(held)):
        _prefetch_coming(records, held, at, n, table)
        r = held[at]
        for c in range(n):
            live[r, PULL + c] = table[np.uint64(records.columns[r] * (n + 1) + c + 1)]


@inline
def _score(
    X: Layout,
    i: Any,
    coming: Any,
    stretch: Stretch,
    shifts: Array,
    n: int,
    clock: float,
    barrier: float,
    scores: Array,
) -> float:
    """Add row i's scores to `scores`, and return its part of the reach."""
    table, threshold, ridge = stretch.table, clock * stretch.l1, clock * stretch.l2
    score = reach = 0.0
    start, stop = span(X, i)
    gap = span(X, coming)[0] - start
    if is_dense(X):  # apart, so that the loop below vectorises
        for k in range(start, min(stop, np.uint64(512)), LINE):
            prefetch_entry(X, coming, k)
    for k in range(start, stop):
        if not is_dense(X):
            prefetch_entry(X, coming, k + gap)
        j, x = entry(X, i, k)
        at = j * np.uint64(n + 1)
        move = x / (table[at] + ridge)
        reach += move * (x - 2 * shifts[j] if len(shifts) else x)
        for c in range(n):
            term = move * shrink(table[at + np.uint64(c + 1)], threshold, threshold + barrier)
            if n == 1:  # apart, so that the sum stays in a register
                score += term
            else:
                scores[0, c] += term
    scores[0, 0] += score
    return reach


@inline
def _prefetch_columns(X: Layout, i: Any, table: Array, n: int) -> None:
    start, stop = span(X, i)
    for k in range(start, stop):
        prefetch(table, np.int64(entry(X, i, k)[0]) * (n + 1))


@inline
def _step(X: Layout, i: Any, table: Array, n: int, slopes: Array) -> None:
    slope = slopes[0, 0]
    start, stop = span(X, i)
    for k in range(start, stop):
        j, x = entry(X, i, k)
        for c in range(n):
            table[j * np.uint64(n + 1) + np.uint64(c + 1)] -= x * (
                slope if n == 1 else slopes[0, c]
            )


@kernel
def run_stretch(
    X: Layout,
    loss: AnyLoss,
    rows: Array,
    offset: Array,
    order: Array,
    least_bend: float,
    intercept: float,
    live: Array,
    totals: Array,
    stretch: Stretch,
    scratch: Array,
) -> float:
    """Learn from the rows in `order`, and return their loss, each as it was before its step."""
    scores, slopes, curvatures = scratch[0], scratch[1], scratch[2]
    n, barrier, clock, energy = width(loss), totals[BARRIER], totals[CLOCK], totals[ENERGY]
    centring, shifts = stretch.centring, stretch.shifts
    total, intercept_step = 0.0, intercept / live[0, STIFFNESS]
    for position in range(len(order)):
        i, coming = next_row(X, order, position, rows), coming_row(order, position)
        for c in range(n):
            scores[0, c] = live[0, PULL + c] * intercept_step
            scores[0, c] += offset[i, c] if len(offset) else 0.0
        if len(stretch.table) > CACHED:
            _prefetch_columns(X, i, stretch.table, n)
        reach = intercept_step
        if len(shifts):
            reach += _score(centring, 0, 0, stretch, shifts[:0], n, clock, barrier, scores)
        reach += _score(X, i, coming, stretch, shifts, n, clock, barrier, scores)
        total += evaluate(loss, rows[i, TARGET], rows[i, WEIGHT], scores, slopes, curvatures, 0)
        clock += rows[i, WEIGHT]
        overshoot, squares = reach * bend_of(loss, least_bend, slopes, curvatures), 0.0
        for c in range(n):
            if overshoot > 1:
                slopes[0, c] /= overshoot
            squares += slopes[0, c] ** 2
            live[0, PULL + c] -= intercept * slopes[0, c]
        if squares:
            energy += squares
            _step(X, i, stretch.table, n, slopes)
            if len(shifts):
                _step(centring, 0, stretch.table, n, slopes)
    totals[CLOCK], totals[ENERGY] = clock, energy
    return total
