"""`cd` for problems so small that Python's share of an iteration would dwarf the arithmetic.

One kernel takes full Newton steps, with no safeguards. Its points count only if they end at
rounding level, and the driver checks the last as it would any other.
"""

from collections.abc import Iterator

import numpy as np

from fastlr.convergence.iterate import Iterate, Settings
from fastlr.matrix.layouts import entry, span
from fastlr.matrix.rows import add_scaled
from fastlr.objective.data import Samples
from fastlr.objective.losses import Loss, evaluate
from fastlr.objective.penalty import Penalty
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime import costs
from fastlr.runtime.jit import inline, kernel
from fastlr.runtime.types import Array
from fastlr.solvers.cd.gram import sweep_gram

MAX_STEPS, MAX_SWEEPS = 16, 200
MAX_WORK = 10 * costs.CALL  # A dearer step would not be dwarfed by Python's share.
USUAL_SWEEPS = 50  # in one step
FORCING = 1e-5  # A step may leave this share of its decrease.
FROZEN_GAIN = 1e-3  # After a smaller relative gain, the Hessian no longer changes enough to matter.
LAST_GAIN = 1e-15  # This is rounding level.


def suits_small_newton(problem: Problem) -> bool:
    return problem.shape[1] == 1 and not (problem.on_cluster or problem.has_unpenalised)


def is_small(problem: Problem) -> bool:
    size = problem.shape[0]
    work = (problem.n_entries + USUAL_SWEEPS * size) * size
    return work < MAX_WORK and suits_small_newton(problem)


def small_newton(start: Point, settings: Settings) -> Iterator[Iterate]:
    problem, size = start.problem, len(start.table)
    tables, gains = np.empty((MAX_STEPS, size)), np.empty(MAX_STEPS)
    scratch = np.empty((size + 1, size)), np.zeros((1, size)), np.empty((3, 1, 1))
    order = np.arange(size - (not problem.intercept), dtype=np.uint32)
    model = problem.samples, problem.loss, problem.loss.constant_hessian, problem.penalty
    taken = _newton(*model, start.table[:, 0].copy(), order, *scratch, tables, gains)
    for step, gain in enumerate(gains[:taken].tolist(), 1):
        point = Point(problem, tables[step - 1, :, None])
        yield Iterate(point, gain, can_polish=step < taken, route="cd/small")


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
    constant: bool,
    penalty: Penalty,
    x: Array,
    order: Array,
    sums: Array,
    row: Array,
    terms: Array,
    tables: Array,
    gains: Array,
) -> int:
    """Record each step's table and relative gain. Return their number, or 0 on failure."""
    curved = True
    for step in range(MAX_STEPS):
        value = _linearise(rows, loss, x, curved, sums, row, terms)
        if not value < np.inf:
            return 0
        decrease = 0.0
        for count in range(1, MAX_SWEEPS + 1):
            gain = abs(sweep_gram(penalty, x, order, sums, sums[-1]))
            decrease += gain
            if count * gain <= FORCING * decrease + LAST_GAIN**1.5 * value:
                break
        else:
            return 0
        for j in range(len(x)):
            tables[step, j] = x[j]
        gains[step] = decrease / value
        if gains[step] < LAST_GAIN:
            return step + 1
        curved = gains[step] > FROZEN_GAIN and not constant
    return 0
