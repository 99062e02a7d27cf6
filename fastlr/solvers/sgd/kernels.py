"""The loop over rows, for every layout, loss, penalty and learning rate.

`ftrl` is the flat table of that name, and `n` is the number of scores. Where `per_feature` is None
the rates are held constant, and the code that changes them at every row is compiled away.
"""

import math
from typing import Any

import numpy as np

from fastlr.matrix.layouts import Layout, entry, is_dense, prefetch_entry, span
from fastlr.matrix.row_order import coming_row, next_row
from fastlr.matrix.rows import LINE
from fastlr.objective.losses import Loss, evaluate, width
from fastlr.runtime.jit import in_register, inline, kernel, prefetch
from fastlr.runtime.types import Array
from fastlr.solvers.sgd.records import (
    SQUARED_GRADIENTS,
    UNPENALISED,
    Average,
    Strengths,
    Z,
    coefficient,
    denominator,
    numerator,
    strengths_of,
    update_average,
)
from fastlr.solvers.sgd.schedules import LearningRate, rate_factors

TARGET, WEIGHT = range(2)  # the columns of `rows`
SCRATCH_ROWS = 3  # `scratch` has these for one row's scores and derivatives, then a mini-batch.
CACHE_FLOATS = 2**19  # A larger `ftrl` outgrows the processor's cache, so records are prefetched.
DENSE_PREFETCH = np.uint64(512)  # The processor finds the rest of a longer row by itself.


@kernel
def run_rows(
    X: Layout,
    rows: Array,
    offset: Array,
    order: Array,
    loss: Loss,
    intercept: float,
    rate: LearningRate,
    multiplier: float,
    decay: float,
    scales: Array,
    ftrl: Array,
    shared: Strengths,
    per_feature: Array | None,
    average: Average,
    t: float,
    squared_gradients: float,
    scratch: Array,
) -> tuple[float, float, float]:
    """Learn from the rows in `order`, while the rate's multiplier falls by `decay` with each.

    Return the sum of their losses before each step, and the new `t` and `squared_gradients`.
    """
    n = width(loss)
    scores = in_register(scratch[:1], n)
    gradient = in_register(scratch[1:2], n)
    curvatures = in_register(scratch[2:3], n)
    steps = scratch[SCRATCH_ROWS:]
    last = np.uint64(X.n_columns * (n + 1))  # the intercept's record
    total_loss = 0.0
    first = 0
    while first < len(order):
        size = 1
        if per_feature is not None:
            size = min(rate.batch_size, len(order) - first)
            factors = rate_factors(rate, t, squared_gradients, size, multiplier - decay * first)
        batch_weight = 0.0
        for member in range(size):
            i = next_row(X, order, first + member, rows)
            coming = coming_row(order, first + member)
            # A unit of gradient moves the row's score by its squared norm under the rates.
            norm = intercept / ftrl[last]
            for c in range(n):
                scores[0, c] = ftrl[last + np.uint64(Z + c)] * norm
                scores[0, c] += offset[i, c] if len(offset) else 0.0
            norm += _add_scores(X, i, coming, ftrl, n, shared, per_feature, t, scores)
            weight = rows[i, WEIGHT]
            total_loss += evaluate(loss, rows[i, TARGET], weight, scores, gradient, curvatures, 0)
            batch_weight += weight

            square = curvature = 0.0
            for c in range(n):
                square += gradient[0, c] ** 2
                least = rate.min_curvature * abs(gradient[0, c])
                curvature = max(curvature, curvatures[0, c], least)
                steps[member, c] = gradient[0, c]
            if per_feature is not None:
                model = ftrl, n, shared, per_feature, average
                norm = _update_rates(X, i, intercept, model, rate, scales, factors, square, t)
            overshoot = curvature * norm
            if overshoot > 1:
                for c in range(n):
                    steps[member, c] /= overshoot
                square /= overshoot**2
            squared_gradients += square

        for member in range(size):
            moves = False
            for c in range(n):
                moves |= steps[member, c] != 0
                ftrl[last + np.uint64(Z + c)] -= intercept * steps[member, c]
            if moves:
                _step(X, np.uint64(order[first + member]), ftrl, n, steps, member)
        t += batch_weight
        first += size
    return total_loss, t, squared_gradients


@inline
def _add_scores(
    X: Layout,
    i: Any,
    coming: Any,
    ftrl: Array,
    n: int,
    shared: Strengths,
    per_feature: Array | None,
    t: float,
    out: Array,
) -> float:
    """Add row i's scores to `out` while the `coming` row loads, and return its squared norm."""
    score = norm = 0.0
    start, stop = span(X, i)
    to_coming = span(X, coming)[0] - start  # This may wrap round, and wraps back when added.
    if is_dense(X):  # These prefetches would keep the main loop from vectorising.
        for k in range(start, min(stop, DENSE_PREFETCH), LINE):
            prefetch_entry(X, coming, k)
    elif len(ftrl) > CACHE_FLOATS:
        for k in range(start, stop):
            prefetch(ftrl, np.int64(entry(X, i, k)[0]) * (n + 1))
    for k in range(start, stop):
        if not is_dense(X):
            prefetch_entry(X, coming, k + to_coming)
        j, x = entry(X, i, k)
        at = j * np.uint64(n + 1)
        strengths = strengths_of(j, shared, per_feature)
        scaled = x / denominator(ftrl[at], strengths, t)
        norm += scaled * x
        for c in range(n):
            term = scaled * numerator(ftrl[at + np.uint64(Z + c)], strengths, t)
            if n == 1:  # A single sum stays in a register.
                score += term
            else:
                out[0, c] += term
    out[0, 0] += score
    return norm


@inline
def _update_rates(
    X: Layout,
    i: Any,
    intercept: float,
    model: tuple[Array, int, Strengths, Array, Average],
    rate: LearningRate,
    scales: Array,
    factors: tuple[float, float],
    squared_gradient: float,
    t: float,
) -> float:
    """Update the averages and rates of row i's features. Return its squared norm, if `clipped`."""
    ftrl, n, shared, per_feature, average = model
    scale_factor, l2_factor = factors
    norm = 0.0
    start, stop = span(X, i)
    for k in range(start, stop + np.uint64(1)):
        if k < stop:
            j, x = entry(X, i, k)
            strengths = strengths_of(j, shared, per_feature)
        else:
            j, x = np.uint64(X.n_columns), intercept
            strengths = UNPENALISED
        if x == 0:
            continue
        if average.sums.shape[1]:
            update_average(ftrl, j, n, average, strengths, t)
        scale = scales[j]
        if rate.beta:
            per_feature[j, SQUARED_GRADIENTS] += squared_gradient * x * x
            scale *= rate.beta * scale + math.sqrt(per_feature[j, SQUARED_GRADIENTS])
        inverse_rate = scale * scale_factor + l2_factor * strengths[1]
        at = j * np.uint64(n + 1)
        for c in range(n):  # z makes up for the new rate, so that the coefficient stays.
            z_at = at + np.uint64(Z + c)
            w = coefficient(ftrl[z_at], ftrl[at], strengths, t)
            ftrl[z_at] += (inverse_rate - ftrl[at]) * w
        ftrl[at] = inverse_rate
        if rate.clipped:
            norm += x * x / denominator(inverse_rate, strengths, t)
    return norm


@inline
def _step(X: Layout, i: Any, ftrl: Array, n: int, steps: Array, member: int) -> None:
    single = steps[member, 0]  # It is read once, since the compiler cannot tell that it stays.
    start, stop = span(X, i)
    for k in range(start, stop):
        j, x = entry(X, i, k)
        for c in range(n):
            at = j * np.uint64(n + 1) + np.uint64(Z + c)
            ftrl[at] -= x * (single if n == 1 else steps[member, c])
