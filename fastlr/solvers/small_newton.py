"""`cd` for problems so small that Python's share of an iteration would dwarf the arithmetic.

One kernel takes full Newton steps, with no safeguards. Its points count only if they end at
rounding level, and the driver checks the last as it would any other.
"""

from collections.abc import Iterator

import numpy as np

from fastlr.convergence.iterate import Iterate, Settings
from fastlr.matrix.layouts import entry, span
from fastlr.matrix.rows import add_scaled
from fastlr.objective.losses import Loss, evaluate
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem, Samples
from fastlr.runtime.jit import inline, kernel
from fastlr.runtime.types import Array
from fastlr.solvers.cd.gram import sweep_gram
from fastlr.solvers.cd.model import Coordinates

MAX_STEPS, MAX_SWEEPS = 16, 200
MAX_WORK = 5e5  # multiply-adds in one step


def suits_small(problem: Problem) -> bool:
    size, width = problem.shape
    if problem.on_cluster or width > 1 or problem.has_free_features:
        return False
    return (problem.n_entries + 50 * size) * size < MAX_WORK


def small(start: Point, settings: Settings) -> Iterator[Iterate]:
    problem, size = start.problem, len(start.table)
    tables, gains = np.empty((MAX_STEPS, size)), np.empty(MAX_STEPS)
    sums, row, terms = np.empty((size + 1, size)), np.zeros((1, size)), np.empty((3, 1, 1))
    at = Coordinates(start.table[:, 0].copy(), sums[-1], *problem.penalty)
    order = np.arange(size - (not problem.intercept), dtype=np.uint32)
    taken = _newton(problem.samples, problem.loss, at, order, sums, row, terms, tables, gains)
    for step, gain in enumerate(gains[:taken].tolist(), 1):
        yield Iterate(Point(problem, tables[step - 1, :, None]), gain, can_polish=step < taken)


@inline
def _linearise(
    rows: Samples, loss: Loss, x: Array, curved: bool, sums: Array, row: Array, terms: Array
) -> float:
    """Return the loss. Put its gradient in the last row of `sums`, and maybe its Hessian above."""
    X, size, total = rows.X, len(x), 0.0
    for j in range(0 if curved else size, size + 1):
        for other in range(size):
            sums[j, other] = 0.0
    row[0, size - 1] = 1.0
    for i in range(len(rows.y)):
        start, stop = span(X, i)
        score = x[size - 1] + (rows.offset[i, 0] if len(rows.offset) else 0.0)
        for k in range(start, stop):
            column, value = entry(X, i, k)
            row[0, column] = value
            score += value * x[column]
        terms[0, 0, 0] = score
        total += evaluate(loss, rows.y[i], rows.weights[i], terms[0], terms[1], terms[2], 0)
        add_scaled(sums, size, terms[1, 0, 0], row, 0, size)
        if curved:
            add_scaled(sums, size - 1, terms[2, 0, 0], row, 0, size)
            for k in range(start, stop):
                column, value = entry(X, i, k)
                add_scaled(sums, column, terms[2, 0, 0] * value, row, 0, size)
        for k in range(start, stop):
            row[0, entry(X, i, k)[0]] = 0.0
    return total


@kernel
def _newton(
    rows: Samples,
    loss: Loss,
    at: Coordinates,
    order: Array,
    sums: Array,
    row: Array,
    terms: Array,
    tables: Array,
    gains: Array,
) -> int:
    """Record each step's table and relative gain. Return their number, or 0 on failure."""
    constant, curved = loss.max_curvature == 1, True
    for step in range(MAX_STEPS):
        value = _linearise(rows, loss, at.x, curved, sums, row, terms)
        decrease = 0.0
        for count in range(1, MAX_SWEEPS + 1):
            gain = abs(sweep_gram(at, order, sums, at.initial_gradient))
            decrease += gain
            if count * gain <= 1e-5 * decrease + 1e-22 * value:
                break
        else:
            return 0
        for j in range(len(at.x)):
            tables[step, j] = at.x[j]
        gains[step] = decrease / value
        if gains[step] < 1e-15:
            return step + 1
        curved = gains[step] > 1e-3 and not constant
    return 0
