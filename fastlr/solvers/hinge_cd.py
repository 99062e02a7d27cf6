"""Dual coordinate descent for the hinge under an L2 penalty (after Hsieh, Chang, Lin and others).

Each row holds a multiplier a between zero and its weight, and `w = X' (sign * a) / l2` throughout.
A visit moves it towards putting the row on the margin. A free intercept would need the signed
multipliers to sum to zero, so it is held by a proximal term whose centre follows it.

A row is set aside while its multiplier is at a bound, and its score is further from the margin than
scores now move. Such rows are looked at again whenever the others' gap has shrunk enough.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastlr.convergence.iterate import Iterate, Settings
from fastlr.matrix.layouts import Layout, entry, span
from fastlr.matrix.products import row_norms
from fastlr.matrix.row_order import chunks, coming_row, next_row
from fastlr.matrix.rows import walk
from fastlr.matrix.shuffle import Shuffler
from fastlr.objective.point import Point
from fastlr.runtime.jit import inline, kernel
from fastlr.runtime.types import TINY, Array

# A row's record. Its goal is the signed score, less the offset, that puts it on the margin.
MULTIPLIER, SIGN, WEIGHT, GOAL, STEP = range(5)
FIELDS = 8  # A record fills one cache line.

RELAXATION = 1.4  # Steps are stable below 2.
INTERCEPT_SHARE = 0.01  # The intercept adds this share to the mean squared norm of a row.
SET_ASIDE = 2.0  # A row is set aside at this many times the typical violation from the margin.
# Rows that are nearly alike trade their multipliers slowly, and are soon all that is left of the
# gap. So rows at this many times the typical violation get extra visits, up to a share of a sweep.
OUTLYING, EXTRA_SHARE = 3.0, 0.5
MIN_EXTRA_VISITS, MAX_EXTRA_VISITS = 20, 200
SHRINKAGE = 0.05  # An iteration ends when the gap has shrunk by this factor,
MAX_PASSES, MAX_SWEEPS = 8, 200  # or after the work of so many passes, or so many sweeps.
AIM = 0.5  # The last one ends at this share of the tolerance.


def hinge_cd(start: Point, settings: Settings) -> Iterator[Iterate]:
    """An iteration is a sweep over all rows, and then several over those that are not set aside."""
    descent = _Descent(start)
    problem, shuffle = start.problem, Shuffler(settings.seed).shuffle
    counted = problem.samples.weights > 0
    active = np.flatnonzero(counted).astype(np.uint32)
    while True:
        # Few of the rows that were set aside will move, so they are read in their stored order.
        aside = counted.copy()
        aside[active] = False
        everyone = np.concatenate([np.flatnonzero(aside).astype(np.uint32), shuffle(active)])
        gap, active = descent.sweep(everyone)
        last_goal = AIM * settings.tol * descent.dual_value()
        goal = last_goal if SHRINKAGE**2 * gap < last_goal else SHRINKAGE * gap
        visits = 0
        for _ in range(MAX_SWEEPS):
            if gap <= goal or visits > MAX_PASSES * len(everyone):
                break
            visits += len(active)
            gap, active = descent.sweep(shuffle(active))
        duals = -descent.rows[:, SIGN] * descent.rows[:, MULTIPLIER]
        point = Point(problem, descent.coefficients[:, None].copy())
        yield Iterate(point, gap / descent.dual_value(), duals=duals[:, None], route="dual-cd")


class _Descent:
    def __init__(self, start: Point) -> None:
        problem = self._problem = start.problem
        X, y, weights, offset = problem.samples
        l2 = problem.penalty.l2[:-1]
        uniform = l2.min() == l2.max()
        self._scale: float = 1 / l2[0] if uniform else 1.0
        self._inverses: Array | None = None if uniform else 1 / l2
        norms = self._scale * row_norms(X, self._inverses)
        counted = weights > 0
        self._intercept_step = problem.intercept * (INTERCEPT_SHARE * norms[counted].mean() or 1.0)

        rows = self.rows = np.zeros((len(y), FIELDS))
        rows[:, SIGN], rows[:, WEIGHT] = 2 * y - 1, weights
        rows[:, GOAL] = 1 - rows[:, SIGN] * offset[:, 0] if len(offset) else 1.0
        rows[:, STEP] = counted * RELAXATION / np.maximum(norms + self._intercept_step, 1e-200)
        self.coefficients = np.zeros(problem.shape[0])
        self.coefficients[-1] = self._centre = start.table[-1, 0]

    def sweep(self, order: Array) -> tuple[float, Array]:
        """Return these rows' gap as they were visited, and those that are not to be set aside."""
        gap, violations = self._visit(order)
        moved = np.maximum(violations, 0)
        typical = math.sqrt(moved @ moved / max(np.count_nonzero(moved), 1))
        kept = order[violations >= -SET_ASIDE * typical]
        outlying = order[violations > OUTLYING * typical]
        n_visits = min(int(EXTRA_SHARE * len(kept) / max(len(outlying), 1)), MAX_EXTRA_VISITS)
        if n_visits >= MIN_EXTRA_VISITS:
            self._visit(np.tile(outlying, n_visits))
        w = self.coefficients
        held = w[-1] - self._centre
        self._centre = w[-1]
        w[-1] += held
        return gap, kept

    def _visit(self, order: Array) -> tuple[float, Array]:
        X, violations = self._problem.samples.X, np.empty(len(order))
        state = self.coefficients, self._scale, self._inverses, self._intercept_step, self.rows
        gap, start = 0.0, 0
        for chunk in chunks(order, X, 1):
            gap += _visit(X, chunk, *state, violations[start:])
            start += len(chunk)
        return gap, violations

    def dual_value(self) -> float:
        """Return about the dual objective, which is near the optimum long before the gap closes."""
        linear = float(self.rows[:, MULTIPLIER] @ self.rows[:, GOAL])
        ridge = self._problem.penalty.value(self.coefficients[:, None])
        return max(linear - ridge, ridge, TINY)


@inline
def _add(j: Any, x: float, amount: float, inverses: Array | None, w: Array) -> None:
    w[j] += x * amount if inverses is None else x * amount * inverses[j]


@kernel
def _visit(
    X: Layout,
    order: Array,
    w: Array,
    scale: float,
    inverses: Array | None,
    intercept_step: float,
    rows: Array,
    violations: Array,
) -> float:
    """Return the rows' gap. Record each distance from the margin, as negative if it is allowed."""
    ones, gap = X.n_columns, 0.0
    for position in range(len(order)):
        i: Any = next_row(X, order, position, rows)
        start, stop = span(X, i)
        score = 0.0
        for k in range(start, stop):
            j, x = entry(X, i, k)
            score += x * w[j]
        old, sign, weight = rows[i, MULTIPLIER], rows[i, SIGN], rows[i, WEIGHT]
        shortfall = rows[i, GOAL] - sign * (score + w[ones])
        room = weight - old if shortfall > 0 else old
        violations[position] = abs(shortfall) if room > 0 else -abs(shortfall)
        if room > 0:
            gap += room * abs(shortfall)
            new = min(max(old + rows[i, STEP] * shortfall, 0.0), weight)
            rows[i, MULTIPLIER] = new
            change = sign * (new - old)
            w[ones] += intercept_step * change
            walk(X, i, coming_row(order, position), _add, (scale * change, inverses, w))
    return gap
