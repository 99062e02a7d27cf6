"""The loops of dual coordinate descent.

A row of the table holds a feature's coefficients, for every problem, and then its step for each
problem. If all features have the same step, the table has the coefficients alone.

The rows' equations are solved several at a time, in *slots*: for the problems that share a
row, or for a few short rows of one problem. The processor then has no need to wait on any one.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.layouts import Layout, entry, span
from fastlr.matrix.row_order import coming_row, next_row
from fastlr.matrix.rows import dot_block, prefetch_coefficients, walk
from fastlr.objective.hessian import curve, damp, trace
from fastlr.objective.losses import Loss, evaluate, width
from fastlr.runtime.jit import in_register, inline, kernel
from fastlr.runtime.simd import LANES, like, load, multiply_add, store
from fastlr.runtime.types import Array

# A row's record for one problem: its scores u, its slopes a, and then these.
TARGET, WEIGHT, NORM, GAIN, CONDITION, N_FIELDS = range(6)

MAX_ROW_STEPS = 60  # of Newton's method on one row
SHORT_STEP = 0.7  # A row's equation is as good as linear over such a change of its score.


class Slots(NamedTuple):
    """Room for the equations in hand, each of shape (slots, width)."""

    z: Array
    u: Array
    a: Array
    slopes: Array
    curvatures: Array
    residual: Array
    step: Array
    # These use their first column only.
    y: Array
    weight: Array
    q: Array
    length: Array  # of the last step


class State(NamedTuple):
    table: Array
    steps: Array  # the table itself, or a column of its own if the steps are uniform
    records: Array  # of shape (rows, problems * fields)
    offset: Array  # of shape (rows or 0, problems * width)
    cold: Array  # whether each problem has yet to visit its rows
    gains: Array  # of each problem's dual objective, summed over the visits
    n_problems: int
    batch_size: int


@kernel
def epoch(X: Layout, loss: Loss, order: Array, state: State, scratch: Array) -> None:
    n, m, table, records = width(loss), state.n_problems, state.table, state.records
    at, last = _slots(scratch, n), len(order) - 1
    for first in range(0, len(order), state.batch_size):
        size = min(state.batch_size, len(order) - first)
        for b in range(size):
            i = next_row(X, order, first + b, records)
            _score(X, i, table, n * m, at.z, b)
            for p in range(m):
                _load_row(n, state, i, p, at, b + p)
        for s in range(size * m):
            _residual(loss, at, s)
            _take_step(n, at, s)
        for b in range(size):
            for p in range(m):
                if at.length[b + p, 0] > SHORT_STEP:
                    _solve_row(loss, at, b + p)
                _store_row(n, state, np.uint64(order[first + b]), p, at, b + p)
        for b in range(size):
            if size > 1:
                prefetch_coefficients(X, order[min(first + size + b, last)], table)
            i, coming = np.uint64(order[first + b]), coming_row(order, first + b)
            _add(X, i, coming, state, n, at.step, b)


@inline
def _slots(scratch: Array, n: int) -> Slots:
    return Slots(
        in_register(scratch[0], n),
        in_register(scratch[1], n),
        in_register(scratch[2], n),
        in_register(scratch[3], n),
        in_register(scratch[4], n),
        in_register(scratch[5], n),
        in_register(scratch[6], n),
        in_register(scratch[7], n),
        in_register(scratch[8], n),
        in_register(scratch[9], n),
        in_register(scratch[10], n),
    )


@inline
def _score(X: Layout, i: Any, table: Array, n_columns: int, out: Array, slot: int) -> None:
    start, stop = span(X, i)
    if n_columns == 1:
        total, shift = table.dtype.type(0), np.uint64(table.shape[1] - 1)
        for k in range(start, stop):
            j, x = entry(X, i, k)
            total += table.dtype.type(x) * table.flat[j << shift]  # The table is 1 or 2 wide.
        out[slot, 0] = total
        return
    for block in range(0, n_columns, LANES):
        store(out, block, dot_block(X, i, table, block))


@inline
def _add(X: Layout, i: Any, coming: Any, state: State, n: int, changes: Array, slot: int) -> None:
    """Move the coefficients of row i's features by `changes`, each times its own step."""
    table = state.table
    if n == 1 and table.shape[1] == 1:
        move = table.dtype.type(changes[slot, 0]) * state.steps[0, 0]
        walk(X, i, coming, _add_uniformly, (move, table))
    elif n * state.n_problems == 1:
        walk(X, i, coming, _add_one, (table.dtype.type(changes[slot, 0]), table))
    elif n == 1:
        walk(X, i, coming, _add_lanes, (like(table, load(changes, 0)), table))
    else:
        walk(X, i, coming, _add_classes, (like(table, load(changes, 0)), table, n, 0))
        for block in range(LANES, n, LANES):
            walk(X, i, i, _add_classes, (like(table, load(changes, block)), table, n, block))


@inline
def _add_uniformly(j: Any, x: float, move: float, table: Array) -> None:
    table.flat[j] += table.dtype.type(x) * move


@inline
def _add_one(j: Any, x: float, change: float, table: Array) -> None:
    at = np.uint64(2) * j  # A constant width spares a multiplication.
    table.flat[at] += table.dtype.type(x) * change * table.flat[at + np.uint64(1)]


@inline
def _add_lanes(j: Any, x: float, changes: Any, table: Array) -> None:
    at = np.int64(j) * table.shape[1]
    moves = multiply_add(x, load(table, at + LANES), 0.0)
    store(table, at, multiply_add(changes, moves, load(table, at)))


@inline
def _add_classes(j: Any, x: float, changes: Any, table: Array, n: int, block: int) -> None:
    at = np.int64(j) * table.shape[1] + block
    store(table, at, multiply_add(x * table[j, n], changes, load(table, at)))


@inline
def _load_row(n: int, state: State, i: Any, p: int, at: Slots, s: int) -> None:
    """Put row i's equation for problem p in slot s, which holds the features' part of its score."""
    records, first = state.records, np.uint64(p * (2 * n + N_FIELDS))
    for c in range(n):
        column = np.uint64(p * n + c)
        at.z[s, c] += state.table[len(state.table) - 1, column]
        if len(state.offset):
            at.z[s, c] += state.offset[i, column]
        at.u[s, c] = at.z[s, c] if state.cold[p] else records[i, first + np.uint64(c)]
        at.a[s, c] = records[i, first + np.uint64(n + c)]
    at.y[s, 0] = records[i, first + np.uint64(2 * n + TARGET)]
    at.weight[s, 0] = records[i, first + np.uint64(2 * n + WEIGHT)]
    at.q[s, 0] = records[i, first + np.uint64(2 * n + NORM)]


@inline
def _residual(loss: Loss, at: Slots, s: int) -> float:
    """Evaluate the row's equation at `at.u`, and return the squared residual."""
    evaluate(loss, at.y[s, 0], at.weight[s, 0], at.u, at.slopes, at.curvatures, s)
    size = 0.0
    for c in range(width(loss)):
        at.residual[s, c] = at.z[s, c] - at.u[s, c] - at.q[s, 0] * (at.slopes[s, c] - at.a[s, c])
        size += at.residual[s, c] ** 2
    return size


@inline
def _take_step(n: int, at: Slots, s: int) -> None:
    at.length[s, 0] = damp(at.curvatures, at.q[s, 0], at.residual, at.step, s, n)
    for c in range(n):
        at.u[s, c] += at.step[s, c]


@inline
def _solve_row(loss: Loss, at: Slots, s: int) -> None:
    """Go on with Newton's method, halving any step that raises the residual, until one is short."""
    n, to_beat = width(loss), 0.0
    for c in range(n):
        to_beat += at.residual[s, c] ** 2
    for _ in range(MAX_ROW_STEPS):
        size = _residual(loss, at, s)
        if size < to_beat:
            to_beat = size
            _take_step(n, at, s)
            if at.length[s, 0] <= SHORT_STEP:
                return
        else:
            for c in range(n):
                at.step[s, c] /= 2
                at.u[s, c] -= at.step[s, c]


@inline
def _store_row(n: int, state: State, i: Any, p: int, at: Slots, s: int) -> None:
    """Record the solution, move the intercept, and leave minus the slopes' change in `at.step`.

    The last step was short, so it is not evaluated: its effect on the slopes is taken as linear.
    """
    records, first = state.records, np.uint64(p * (2 * n + N_FIELDS))
    intercepts = state.table[len(state.table) - 1]
    if n == 1:
        at.step[s, 0] *= at.curvatures[s, 0]
    else:
        curve(at.curvatures, s, at.step, s)
    first_step = min(state.n_problems * n, state.steps.shape[1] - 1)
    gain, intercept_step = 0.0, state.steps[len(state.steps) - 1, np.uint64(first_step + p)]
    for c in range(n):
        change = at.slopes[s, c] + at.step[s, c] - at.a[s, c]
        gain += 0.5 * abs(change * (at.z[s, c] - records[i, first + np.uint64(c)]))
        records[i, first + np.uint64(c)] = at.u[s, c]
        records[i, first + np.uint64(n + c)] += change  # The row may be in the batch twice.
        intercepts[np.uint64(p * n + c)] -= intercept_step * change
        at.step[s, c] = -change
    records[i, first + np.uint64(2 * n + GAIN)] = gain
    records[i, first + np.uint64(2 * n + CONDITION)] = at.q[s, 0] * trace(at.curvatures, s, n)
    state.gains[p] += gain


@kernel
def count_revisits(records: Array, first: int, mean_gains: Array, rate: float, out: Array) -> None:
    """Return how many more visits would each gain as much as a row's visit does on average.

    A row's gain falls by a factor of e in `rate` times its condition number of visits. A visit
    serves all problems, so their counts are averaged.
    """
    n_active = 0
    for gain in mean_gains:
        n_active += gain > 0
    n_active = max(n_active, 1)
    for i in range(len(out)):
        count = 0.0
        for p in range(len(mean_gains)):
            at = first + p * (first + N_FIELDS)
            gain, condition = records[i, at + GAIN], records[i, at + CONDITION]
            if gain > mean_gains[p] and condition * rate > 0.25:
                count += rate * condition * np.log(gain / mean_gains[p])
        out[i] = count / n_active


@kernel
def move_centre(
    w: Array, centre: Array, last: Array, l2: Array, strengths: Array, max_momentum: float
) -> tuple[float, float]:
    """Move the proximal term's centre to `w` and beyond, and `w` with it.

    Return the term's value before that, and what it added to the duality gap.
    """
    value = gap = 0.0
    for j in range(len(w)):
        following = strengths[j] / (l2[j] + strengths[j])
        # This is Nesterov's momentum for a direction that only l2 resists.
        root = np.sqrt(1 - following)
        momentum = min((1 - root) / (1 + root), max_momentum if l2[j] else 0.0)
        squares = 0.0
        for c in range(w.shape[1]):
            current, old = np.float64(w[j, c]), centre[j, c]
            squares += (current - old) ** 2
            centre[j, c] = current + momentum * (current - last[j, c])
            last[j, c] = current
            w[j, c] += following * (centre[j, c] - old)
        value += strengths[j] * squares / 2
        gap += strengths[j] ** 2 * squares / (2 * l2[j]) if l2[j] else 0.0
    return value, gap
