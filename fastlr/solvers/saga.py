"""SAGA and SAG: stochastic steps corrected by a remembered slope for every row.

A step touches only the row's own features, and each of those takes its share of the average
gradient and the penalty on behalf of the rows that lack it (Pedregosa, Leblond and
Lacoste-Julien's sparse proximal SAGA). So an epoch costs O(non-zeros) and replays nothing.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastlr.convergence.estimates import estimate_gap
from fastlr.convergence.iterate import Iterate, Settings
from fastlr.matrix.layouts import Layout, entry, is_dense, span
from fastlr.matrix.products import column_moments, row_norms
from fastlr.matrix.row_order import chunks, coming_row, next_row, records
from fastlr.matrix.rows import dot_row, walk
from fastlr.matrix.shuffle import Shuffler
from fastlr.objective.losses import Loss, evaluate, width
from fastlr.objective.penalty import prox
from fastlr.objective.point import Point
from fastlr.runtime.jit import in_register, inline, kernel
from fastlr.runtime.types import TINY, Array

# Steps, over the largest curvature that a visit can have. Only the squared loss always has it.
STEP, TIGHT_STEP = 0.65, 0.45
MIXED_EPOCHS = 6  # fewer make SAG unstable; more leave rows unvisited for longer
HEAVY = 1.5  # A row whose Lipschitz constant is this many times the mean is visited more often.

# A feature's record: its coefficients, its sums of remembered gradients, and then these.
FRESH_STEP, AVERAGE_STEP, THRESHOLD, DECAY, LOWER, UPPER = range(6)
# A row's record: its remembered slopes, the scores that gave them, and then these.
TARGET, WEIGHT, SHARE = range(3)


def saga(start: Point, settings: Settings) -> Iterator[Iterate]:
    return _averaged_gradient(start, settings, unbiased=True)


def sag(start: Point, settings: Settings) -> Iterator[Iterate]:
    return _averaged_gradient(start, settings, unbiased=False)


def _averaged_gradient(start: Point, settings: Settings, unbiased: bool) -> Iterator[Iterate]:
    problem = start.problem
    X, y, weights, offset = problem.samples
    size, n_scores = problem.shape
    steps, visits = _steps_and_visits(start)
    steps *= TIGHT_STEP if problem.loss.constant_hessian else STEP
    schedule = np.repeat(np.arange(len(y), dtype=np.uint32), visits)
    touches = _column_totals(X, visits)
    shares = np.divide(steps, touches, out=np.zeros(size), where=touches > 0)
    l1, l2, lower, upper = problem.penalty

    fields = 2 * n_scores + 6  # a dense row vectorises if each field lies together
    features = np.zeros((size, fields), order="F") if X.is_dense() else records(size, fields)
    features[:, :n_scores] = problem.penalty.clip(start.table * (touches > 0)[:, None])
    constants = features[:, 2 * n_scores :].T
    constants[FRESH_STEP] = steps if unbiased else shares
    constants[AVERAGE_STEP] = shares
    constants[THRESHOLD] = shares * l1
    constants[LOWER], constants[UPPER] = lower, upper
    constants[DECAY] = 1 / (1 + shares * l2)
    rows = records(len(y), 2 * n_scores + 3)
    rows[:, 2 * n_scores : 2 * n_scores + 3].T[:] = y, weights, 1 / np.maximum(visits, 1)
    if start.table[:-1].any():
        rows[:, :n_scores] = start.per_row("slopes")
        features[:, n_scores : 2 * n_scores] = start.loss_gradient

    # SAG's stale average resonates with a reshuffled order, so several epochs are mixed together.
    orders = _orders(schedule, 1 if unbiased else MIXED_EPOCHS, Shuffler(settings.seed))
    scratch = tuple(np.empty((3, 1, n_scores)))
    while True:
        order = next(orders)
        loss = sum(
            _epoch(X, problem.loss, offset, chunk, features, rows, *scratch)
            for chunk in chunks(order, X, n_scores)
        )
        table, average = features[:, :n_scores].copy(), features[:, n_scores : 2 * n_scores].copy()
        value = max(loss + problem.penalty.value(table), TINY)
        point = Point(problem, table)
        gap = estimate_gap(problem.penalty, table, average[:-1], value)
        yield Iterate(point, gap / value, dual_scores=rows[:, n_scores : 2 * n_scores])


def _orders(schedule: Array, n_epochs: int, shuffler: Shuffler) -> Iterator[Array]:
    visits = np.tile(schedule, n_epochs)
    while True:
        yield from shuffler.shuffle(visits).reshape(n_epochs, -1)


def _steps_and_visits(start: Point) -> tuple[Array, Array]:
    """Return each feature's largest stable step, and how often an epoch visits each row.

    Steps follow the columns' scales. A heavy row is visited as several lighter ones, so that it
    does not force short steps on all the others.
    """
    problem = start.problem
    X, _, weights, _ = problem.samples
    squares, counts = column_moments(X, weights)[:, 1], _column_totals(X, weights)
    typical = np.divide(squares, counts, out=np.zeros_like(squares), where=counts > 0)
    curvatures = problem.penalty.l2 + problem.loss.lipschitz / 4 * weights.mean() * typical
    scales = np.divide(1, curvatures, out=np.zeros_like(squares), where=typical > 1e-250)
    scales[-1] = problem.intercept * (0.1 * float(scales[:-1] @ squares[:-1]) / counts[-1] or 1)
    constants = problem.loss.lipschitz * weights * (row_norms(X, scales) + scales[-1])
    limit = min(constants.max(), HEAVY * constants.sum() / np.count_nonzero(weights)) or 1.0
    visits = np.maximum(np.ceil(constants / limit - 1e-9), weights > 0)
    return scales / limit, visits.astype(np.intp)


def _column_totals(X: Layout, weights: Array) -> Array:
    """Return the total weight of the rows that store each column of `[X, 1]`."""
    totals = np.zeros(X.n_columns + 1)
    _add_weights(X, np.asarray(weights, np.float64), totals)
    totals[-1] = weights.sum()
    return totals


@kernel
def _add_weights(X: Layout, weights: Array, totals: Array) -> None:
    for i in range(len(weights)):
        weight = weights[i]
        start, stop = span(X, i)
        for k in range(start, stop):
            totals[entry(X, i, k)[0]] += weight


@inline
def _score(X: Layout, i: Any, n: int, features: Array, scores: Array) -> None:
    if not is_dense(X):
        dot_row(X, i, features, scores, 0)
        return
    for c in range(n):
        total = 0.0
        for j in range(np.uint64(X.n_columns)):
            total += entry(X, i, j)[1] * features[j, c]
        scores[0, c] += total


@inline
def _step(
    j: Any, x: float, n: int, classes: range, features: Array, changes: Array, share: float
) -> None:
    fresh, average = features[j, 2 * n + FRESH_STEP] * share, features[j, 2 * n + AVERAGE_STEP]
    threshold, decay = features[j, 2 * n + THRESHOLD], features[j, 2 * n + DECAY]
    lower, upper = features[j, 2 * n + LOWER], features[j, 2 * n + UPPER]
    for c in classes:
        fresh_gradient, sums = x * changes[0, c], np.uint64(n + c)
        moved = features[j, c] - fresh * fresh_gradient - average * features[j, sums]
        features[j, c] = prox(moved, threshold, decay, lower, upper)
        features[j, sums] += fresh_gradient


@kernel
def _epoch(
    X: Layout,
    loss: Loss,
    offset: Array,
    order: Array,
    features: Array,
    rows: Array,
    scores: Array,
    changes: Array,
    unused: Array,
) -> float:
    """Return the loss, summed over the rows as each was visited."""
    n, ones = width(loss), np.uint64(X.n_columns)
    scores, changes, unused = (
        in_register(scores, n),
        in_register(changes, n),
        in_register(unused, n),
    )
    total = 0.0
    for position in range(len(order)):
        i = next_row(X, order, position, rows)
        for c in range(n):
            scores[0, c] = features[ones, c] + (offset[i, c] if len(offset) else 0.0)
        _score(X, i, n, features, scores)
        y, weight, share = rows[i, 2 * n + TARGET], rows[i, 2 * n + WEIGHT], rows[i, 2 * n + SHARE]
        total += share * evaluate(loss, y, weight, scores, changes, unused, 0)
        for c in range(n):
            changes[0, c], rows[i, c] = changes[0, c] - rows[i, c], changes[0, c]
            rows[i, n + c] = scores[0, c]
        coming = coming_row(order, position)
        if is_dense(X):
            for c in range(n):
                walk(X, i, coming, _step, (n, range(c, c + 1), features, changes, share))
        else:
            walk(X, i, coming, _step, (n, range(n), features, changes, share))
        _step(ones, 1.0, n, range(n), features, changes, share)
    return total
