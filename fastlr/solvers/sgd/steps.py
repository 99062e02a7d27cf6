"""The loop over rows, for every layout, loss, penalty and rule for the step size."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.layouts import Layout, entry, is_dense, prefetch_entry, span
from fastlr.matrix.row_order import coming_row, next_row
from fastlr.matrix.rows import LINE
from fastlr.objective.losses import Loss, evaluate, width
from fastlr.runtime.jit import in_register, inline, kernel, prefetch
from fastlr.runtime.types import Array
from fastlr.solvers.sgd.records import (
    CACHED,
    GRADIENTS,
    PULL,
    AnyPenalty,
    Average,
    coefficient,
    settle,
    shrink,
    strengths,
)
from fastlr.solvers.sgd.rules import Rule, level_at

TARGET, WEIGHT = range(2)  # the fields of `rows`


class Upkeep(NamedTuple):
    """What it takes to change the records' steps at every row. The plain rule does without."""

    scales: Array
    own: Array
    average: Average
    warmth: float  # multiplies the steps
    cooling: float  # and loses this much with every row


@inline
def _score(
    X: Layout,
    i: Any,
    coming: Any,
    live: Array,
    n: int,
    penalty: AnyPenalty,
    clock: float,
    out: Array,
) -> float:
    """Add row i's scores to `out`. Return its reach: how far a unit of slope would move them."""
    score = reach = 0.0
    start, stop = span(X, i)
    gap = span(X, coming)[0] - start  # may wrap round, and wraps back when added
    if is_dense(X):  # apart, so that the loop below vectorises
        for k in range(start, min(stop, np.uint64(512)), LINE):
            prefetch_entry(X, coming, k)
    elif len(live) > CACHED:
        for k in range(start, stop):
            prefetch(live, np.int64(entry(X, i, k)[0]) * (n + 1))
    for k in range(start, stop):
        if not is_dense(X):
            prefetch_entry(X, coming, k + gap)
        j, x = entry(X, i, k)
        at, (l1, l2, barrier) = j * np.uint64(n + 1), strengths(penalty, j)
        move = x / (live[at] + clock * l2)
        reach += move * x
        for c in range(n):
            term = move * shrink(live[at + np.uint64(PULL + c)], clock * l1, clock * l1 + barrier)
            if n == 1:  # apart, so that the sum stays in a register
                score += term
            else:
                out[0, c] += term
    out[0, 0] += score
    return reach


@inline
def _step(X: Layout, i: Any, live: Array, n: int, slopes: Array, member: int) -> None:
    slope = slopes[member, 0]
    start, stop = span(X, i)
    for k in range(start, stop):
        j, x = entry(X, i, k)
        for c in range(n):
            at = j * np.uint64(n + 1) + np.uint64(PULL + c)
            live[at] -= x * (slope if n == 1 else slopes[member, c])


@inline
def _keep_up(
    X: Layout,
    i: Any,
    intercept: float,
    live: Array,
    n: int,
    penalty: AnyPenalty,
    rule: Rule,
    upkeep: Upkeep,
    levels: tuple[float, float],
    squares: float,
    clock: float,
) -> float:
    """Settle the records of row i and set their steps. Return the row's new reach."""
    (start, stop), (level, ridge), reach = span(X, i), levels, 0.0
    for k in range(start, stop + np.uint64(1)):
        j, x, held_by = np.uint64(X.n_columns), intercept, (0.0, 0.0, 0.0)
        if k < stop:
            j, x = entry(X, i, k)
            held_by = strengths(penalty, j)
        if x == 0:
            continue
        if upkeep.average.sums.shape[1]:
            settle(live, j, n, upkeep.average, held_by, clock)
        scale = upkeep.scales[j]
        if rule.by_feature:
            upkeep.own[j, GRADIENTS] += squares * x * x
            scale *= rule.smoothing * scale + math.sqrt(upkeep.own[j, GRADIENTS])
        stiffness = scale * level + ridge * held_by[1]
        at = j * np.uint64(n + 1)
        for c in range(n):  # the pull makes up for the new stiffness
            pull = at + np.uint64(PULL + c)
            live[pull] += (stiffness - live[at]) * coefficient(live[pull], live[at], held_by, clock)
        live[at] = stiffness
        if rule.damped:
            reach += x * x / (stiffness + clock * held_by[1])
    return reach


@kernel
def run_rows(
    X: Layout,
    rows: Array,
    offset: Array,
    order: Array,
    loss: Loss,
    intercept: float,
    rule: Rule,
    upkeep: Upkeep | None,
    live: Array,
    penalty: AnyPenalty,
    clock: float,
    energy: float,
    scratch: Array,
) -> tuple[float, float, float]:
    """Learn from the rows in `order`. Return their loss before each step, the clock and the energy.

    `live` is flat, and `scratch` has three rows more than a mini-batch.
    """
    n, total, first = width(loss), 0.0, 0
    scores, slopes = in_register(scratch[:1], n), in_register(scratch[1:2], n)
    curvatures, pending = in_register(scratch[2:3], n), scratch[3:]
    last = np.uint64(X.n_columns * (n + 1))  # the intercept's record
    while first < len(order):
        count, elapsed = 1, 0.0
        if upkeep is not None:
            count = min(rule.batch_size, len(order) - first)
            levels = level_at(rule, clock, energy, count, upkeep.warmth - upkeep.cooling * first)
        for member in range(count):
            i, coming = next_row(X, order, first + member, rows), coming_row(order, first + member)
            reach = intercept / live[last]
            for c in range(n):
                scores[0, c] = live[last + np.uint64(PULL + c)] * reach
                scores[0, c] += offset[i, c] if len(offset) else 0.0
            reach += _score(X, i, coming, live, n, penalty, clock, scores)
            total += evaluate(loss, rows[i, TARGET], rows[i, WEIGHT], scores, slopes, curvatures, 0)
            elapsed += rows[i, WEIGHT]
            squares = bend = 0.0  # the curvature, with a floor for where a straight part hides it
            for c in range(n):
                squares += slopes[0, c] ** 2
                bend = max(bend, curvatures[0, c], rule.least_bend * abs(slopes[0, c]))
                pending[member, c] = slopes[0, c]
            if upkeep is not None:
                reach = _keep_up(
                    X, i, intercept, live, n, penalty, rule, upkeep, levels, squares, clock
                )
            if bend * reach > 1:  # no step goes beyond the minimum of its own row's loss
                for c in range(n):
                    pending[member, c] /= bend * reach
                squares /= (bend * reach) ** 2
            energy += squares
        for member in range(count):
            moves = False
            for c in range(n):
                moves |= pending[member, c] != 0
                live[last + np.uint64(PULL + c)] -= intercept * pending[member, c]
            if moves:
                _step(X, np.uint64(order[first + member]), live, n, pending, member)
        clock += elapsed
        first += count
    return total, clock, energy
