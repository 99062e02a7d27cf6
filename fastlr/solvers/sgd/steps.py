"""The loop over rows, for every layout, loss, penalty and rule for the step size."""

from typing import Any, NamedTuple

import numpy as np

from fastlr.jit import Array, inline, kernel, prefetch
from fastlr.matrix.layouts import Layout, entry, prefetch_entry, span
from fastlr.model.losses import AnyLoss, evaluate, width
from fastlr.solvers.row_order import coming_row, next_row
from fastlr.solvers.sgd.rules import Rule, feature_level, level_at
from fastlr.solvers.sgd.state import (
    BARRIER,
    CLOCK,
    ENERGY,
    GRADIENTS,
    L2,
    PLACE,
    PULL,
    SCALE,
    STIFFNESS,
    Records,
    net_pull,
    settle,
    step_size,
)

TARGET, WEIGHT = range(2)  # the fields of `rows`


class Row(NamedTuple):
    """Space for one row, as record numbers and values.

    It starts with the intercept and the centred features, which every row holds.
    """

    numbers: Array
    values: Array
    shifts: Array  # of those first entries; the intercept's is 0


@inline
def _load(X: Layout, i: Any, coming: Any, numbers: Array, live: Array, row: Row) -> np.uint64:
    """Copy the non-zeros of row i into `row`, centred, and return their number."""
    size = np.uint64(len(row.shifts))
    start, stop = span(X, i)
    gap = span(X, coming)[0] - start  # may wrap round, and wraps back when added
    if size == 1:
        for k in range(start, stop):
            prefetch_entry(X, coming, k + gap)
            j, x = entry(X, i, k)
            r = numbers[j]
            row.numbers[size], row.values[size] = r, x
            prefetch(live, np.int64(r) * live.shape[1] + SCALE)
            size += np.uint64(x != 0)
        return size
    for fixed in range(np.uint64(1), size):
        row.values[fixed] = -row.shifts[fixed]
    for k in range(start, stop):
        prefetch_entry(X, coming, k + gap)
        j, x = entry(X, i, k)
        r = numbers[j]
        place = np.uint64(np.int64(live[r, PLACE])) if x != 0 else np.uint64(0)
        at = place if place else size
        row.numbers[at], row.values[at] = r, x - row.shifts[place]
        size += np.uint64((x != 0) & (place == 0))
    return size


@inline
def restiffen(live: Array, r: Any, c: int, clock: float, barrier: float, new: float) -> float:
    """Return a coefficient, and set the pull that keeps it once the stiffness becomes `new`."""
    w = net_pull(live, r, c, clock, barrier) * step_size(live, r, clock)
    live[r, np.uint64(PULL + c)] += (new - live[r, STIFFNESS]) * w
    return w


@inline
def _visit(
    live: Array, r: Any, x: float, n: int, clock: float, barrier: float, new: float, scores: Array
) -> float:
    """Give a record a new stiffness that leaves its coefficients as they are, and score x.

    A single score is returned, so that its sum stays in a register. Several are added to `scores`.
    """
    w = 0.0
    for c in range(n):
        w = restiffen(live, r, c, clock, barrier, new)
        if n > 1:
            scores[0, c] += x * w
    live[r, STIFFNESS] = new
    return x * w if n == 1 else 0.0


@inline
def _reach(live: Array, row: Row, size: Any, clock: float) -> float:
    """Return how far a step moves the row's own score, for each unit of slope."""
    reach = 0.0
    for k in range(size):
        reach += row.values[k] ** 2 * step_size(live, row.numbers[k], clock)
    return reach


@inline
def bend_of(loss: AnyLoss, least_bend: float, slopes: Array, curvatures: Array) -> float:
    """Return the loss's curvature, with a floor for where a straight stretch hides it."""
    bend = 0.0
    for c in range(width(loss)):
        bend = max(bend, curvatures[0, c], least_bend * abs(slopes[0, c]))
    return bend


@kernel
def run_rows(
    X: Layout,
    loss: AnyLoss,
    rows: Array,
    offset: Array,
    order: Array,
    rule: Rule,
    warmth: float,
    cooling: float,
    numbers: Array,
    records: Records,
    totals: Array,
    row: Row,
    scratch: Array,
    pending: Array,
) -> float:
    """Learn from the rows in `order`, and return their loss, each as it was before its step.

    Steps are multiplied by `warmth`, which loses `cooling` with every row.
    """
    live, stats, sums = records.live, records.stats, records.sums
    scores, slopes, curvatures = scratch[0], scratch[1], scratch[2]
    n, barrier, clock, energy = width(loss), totals[BARRIER], totals[CLOCK], totals[ENERGY]
    total, size, first, zero = 0.0, np.uint64(0), 0, np.uint32(0)
    while first < len(order):
        count = min(rule.batch_size, len(order) - first)
        level, ridge = level_at(rule, clock, energy, count, warmth - cooling * first)
        elapsed = 0.0
        for member in range(count):
            i = next_row(X, order, first + member, rows)
            size = _load(X, i, coming_row(order, first + member), numbers, live, row)
            if sums.shape[1]:
                for k in range(size):
                    settle(live, sums, totals, row.numbers[k], clock)
            for c in range(n):
                scores[0, c] = offset[i, c] if len(offset) else 0.0
            new = live[0, STIFFNESS] if rule.by_feature else live[0, SCALE] * level
            reach = row.values[0] * step_size(live, zero, clock)
            score = _visit(live, zero, row.values[0], n, clock, 0.0, new, scores)
            for k in range(np.uint64(1), size):
                r, x = row.numbers[k], row.values[k]
                new = live[r, SCALE] * level + ridge * live[r, L2]
                new = live[r, STIFFNESS] if rule.by_feature else new
                reach += x * x * step_size(live, r, clock)
                score += _visit(live, r, x, n, clock, barrier, new, scores)
            scores[0, 0] += score
            total += evaluate(loss, rows[i, TARGET], rows[i, WEIGHT], scores, slopes, curvatures, 0)
            elapsed += rows[i, WEIGHT]
            # No step goes beyond the minimum of its own row's loss, however heavy the row.
            bend, share = bend_of(loss, rule.least_bend, slopes, curvatures), 1.0
            if rule.damped and bend * reach > 1:  # a bound, from the steps before they shrank
                share /= max(1.0, bend * _reach(live, row, size, clock))
            for c in range(n):
                pending[member, c] = share * slopes[0, c]
        for member in range(count):
            squares = 0.0
            for c in range(n):
                squares += pending[member, c] ** 2
            if squares == 0:
                continue
            energy += squares
            if count > 1:
                i = np.uint64(order[first + member])
                size = _load(X, i, i, numbers, live, row)
            if rule.by_feature:
                for k in range(size):
                    r, x = row.numbers[k], row.values[k]
                    stats[r, GRADIENTS] += squares * x * x
                    new = feature_level(live, stats, r) * level + ridge * live[r, L2]
                    _visit(live, r, 0.0, n, clock, barrier if r else 0.0, new, scores)
            slope = pending[member, 0]
            for k in range(size):
                r, x = row.numbers[k], row.values[k]
                for c in range(n):
                    live[r, np.uint64(PULL + c)] -= x * (slope if n == 1 else pending[member, c])
        clock += elapsed
        first += count
    totals[CLOCK], totals[ENERGY] = clock, energy
    return total
