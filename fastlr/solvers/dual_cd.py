"""Dual coordinate descent for the L2 penalty (after Yu, Huang and Lin).

Each row holds slopes `a`, and `w = -X' a / l2` throughout. A visit sets the row's slopes to the
loss's at the scores `u` that they themselves lead to:

    u = z - q (slope(u) - a),    z the row's current scores and q = sum_j x_j^2 / l2_j.

Progress is slow where q times the loss's curvature, the row's condition number, is large, and an
unpenalised intercept makes it infinite. So a proximal term also holds the coefficients near where
they stood after the last epoch, which lowers q and leaves the optimum where it is.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from fastlr.convergence.estimates import estimate_gap
from fastlr.convergence.iterate import Iterate, Settings
from fastlr.matrix.layouts import Layout
from fastlr.matrix.products import row_norms
from fastlr.matrix.row_order import chunks, coming_row, next_row, records
from fastlr.matrix.rows import add_scaled, dot_row, walk
from fastlr.matrix.shuffle import Shuffler
from fastlr.objective.hessian import curve, damp, trace
from fastlr.objective.losses import Loss, evaluate, width
from fastlr.objective.point import Point, scored_at
from fastlr.objective.problem import Problem
from fastlr.runtime.jit import in_register, inline, kernel
from fastlr.runtime.types import TINY, Array

# A row's record: its scores u, its slopes a, and then these.
TARGET, WEIGHT, NORM, CONDITION = range(4)

RELAXATION = 0.75  # Understating q over-relaxes the ill-conditioned rows. It is stable above 0.5.
WELL_CONDITIONED = 3.0  # Below this mean condition number, only the intercept gets a proximal term.
FIRST_SHARE = 0.025  # The proximal term starts at this share of each feature's curvature.
MOMENTUM, FIRST_MOMENTUM_EPOCH = 0.5, 5  # The centre runs ahead by this share of a step at most.
ILL_CONDITIONED = 4.0  # Rows above this get extra visits, if they are a minority.
MAX_EXTRA_VISITS = 10
INTERCEPT_SHARE = 0.1  # The intercept adds this share to the mean q.
CACHED = 2**18  # So many coefficients stay in a core's own cache.
RENEW_AT = (2, 5)  # The curvatures settle as the fit goes on, so these epochs measure them again.
# The proximal term is weakened if it holds this many times an epoch's gain, and strengthened if the
# gain is this many times what it holds.
TOO_STRONG, TOO_WEAK = 5, 15
LEAST_RATE, MAX_RATE = 1 / 6, 0.6  # The estimate of the gap assumes a linear rate between these.
MAX_ROW_STEPS = 60  # Of Newton's method on one row.
SHORT_STEP = 0.7  # A row's equation is as good as linear over such a change of its score.


class DualScratch(NamedTuple):
    """Room for one row's values, each of shape (1, width)."""

    z: Array
    u: Array
    slopes: Array
    curvatures: Array
    residual: Array
    step: Array


def dual_cd(start: Point, settings: Settings) -> Iterator[Iterate]:
    problem = start.problem
    X, y, weights, offset = problem.samples
    n = problem.shape[1]
    rows = records(len(y), 2 * n + 4)
    rows[:, 2 * n + TARGET], rows[:, 2 * n + WEIGHT] = y, weights
    proximal = _ProximalTerm(start, rows[:, 2 * n + NORM], settings.tol)
    warm = _is_warm(start)
    if warm:
        rows[:, :n], rows[:, n : 2 * n] = start.per_row("scores"), start.per_row("slopes")
        proximal.resume(start)

    order = np.flatnonzero(weights).astype(np.uint32)
    shuffler, scratch = Shuffler(settings.seed), DualScratch(*np.empty((6, 1, n)))

    def visit(order: Array, cold: bool = False) -> float:
        return sum(
            _epoch(X, problem.loss, offset, chunk, *proximal.state(), rows, cold, scratch)
            for chunk in chunks(shuffler.shuffle(order), X, n)
        )

    value = last_gain = np.inf
    for epoch in count(1):
        gain = visit(order, cold=epoch == 1 and not warm)
        if epoch > RENEW_AT[0]:
            hard = np.flatnonzero(rows[:, 2 * n + CONDITION] > ILL_CONDITIONED).astype(np.uint32)
            if 0 < len(hard) < len(order) / 2:
                for _ in range(min(len(order) // len(hard), MAX_EXTRA_VISITS)):
                    visit(hard)
        point = Point(problem, proximal.table[:, :n].astype(np.float64, order="C"))
        if gain > value / 100 or epoch == 1:  # Later, the objective is known well enough.
            at_dual = scored_at(problem.samples, problem.loss, rows[:, :n])
            value = max(at_dual.loss + problem.penalty.value(point.table), TINY)
        held, gap = proximal.move_centre(point.table, ahead=epoch >= FIRST_MOMENTUM_EPOCH)
        rate = min(max(gain / last_gain if last_gain else 0.0, LEAST_RATE), MAX_RATE)
        last_gain = gain
        yield Iterate(point, (gain * rate / (1 - rate) + gap) / value, dual_scores=rows[:, :n])

        if not proximal.on_features:
            continue
        if epoch in RENEW_AT and not problem.loss.constant_hessian:
            scored = _at_scores(start, rows[:, :n])
            proximal.renew(scored.moments.spreads, proximal.share)
        elif epoch > 3 and held > TOO_STRONG * gain:
            proximal.renew(proximal.curvatures, proximal.share / 4)
        elif epoch > 3 and gain > TOO_WEAK * max(held, gap):
            proximal.renew(proximal.curvatures, min(3 * proximal.share, n))


def _at_scores(start: Point, scores: Array) -> Point:
    loss = start.problem.loss
    scored = start.zip(scores).apply(lambda pair: scored_at(pair[0].samples, loss, pair[1]))
    return Point(start.problem, start.table, scored=scored)


def _is_warm(start: Point) -> bool:
    """Whether the slopes at `start` are a better dual point than zero."""
    if not start.table[:-1].any():
        return False
    gap = estimate_gap(start.problem.penalty, start.table, start.loss_gradient[:-1], start.value)
    return gap < start.value


class _ProximalTerm:
    """The coefficients under the extra penalty `sum(strengths * (w - centre)^2) / 2`.

    When it acts on the features, `table` has one more column: `1 / (l2 + strengths)`.
    """

    def __init__(self, start: Point, norms: Array, tol: float) -> None:
        problem = self._problem = start.problem
        size, n = problem.shape
        l2, self._norms = problem.penalty.l2, norms
        uniform = l2[:-1].min() == l2[:-1].max()
        plain = _norms(problem, None) / l2[0] if uniform else _norms(problem, 1 / l2)
        self._n_rows = np.count_nonzero(problem.samples.weights)
        condition = plain @ start.per_row("curvatures").max(axis=1) / self._n_rows
        self.on_features = not (uniform and condition <= WELL_CONDITIONED)
        # A large table is read at the speed of memory. Rounding it costs far less than `tol`.
        compact = size * n > CACHED and tol > 1e-9 and not self.on_features
        self.table = np.zeros((size, n + self.on_features), np.float32 if compact else np.float64)
        self.table[-1, :n] = start.table[-1]
        self._held = slice(None) if self.on_features else slice(-1, None)
        self._w, self._l2 = self.table[self._held, :n], l2[self._held]
        self._centre = self._last = self._w.astype(np.float64)
        self._strengths = np.ones(len(self._w))
        if self.on_features:
            self.renew(start.moments.spreads, FIRST_SHARE * max(n / 2, 1))
        else:
            self._finish(np.zeros(1), plain)

    def state(self) -> tuple[Array, float, float]:
        """Return the table, and how far a unit of slope moves a coefficient and the intercept."""
        return self.table, 1 / self._problem.penalty.l2[0], self._intercept_step

    def renew(self, curvatures: Array, share: float) -> None:
        self.curvatures, self.share = curvatures, share
        # Common features are often collinear, and then only l2 resists. So they are held less.
        typical = 10 * np.median(curvatures[curvatures > 0])
        strengths = share * curvatures**0.75 * typical**0.25
        self.table[:, -1] = inverses = 1 / (self._l2 + strengths)
        self._finish(strengths, _norms(self._problem, inverses))

    def _finish(self, strengths: Array, norms: Array) -> None:
        """Hold the intercept too, and move the coefficients to where the slopes now put them."""
        mean_norm = float(norms.sum()) / self._n_rows
        intercept_step = INTERCEPT_SHARE * mean_norm or 1.0
        strengths[-1] = 1 / intercept_step
        self._intercept_step = intercept_step * self._problem.intercept
        self._norms[:] = RELAXATION * (norms + self._intercept_step)
        rescale = (self._l2 + self._strengths) / (self._l2 + strengths)
        self._w[:] = self._centre + (self._w - self._centre) * rescale[:, None]
        self._strengths = strengths
        self._following = (strengths / (self._l2 + strengths))[:, None]
        # Nesterov's momentum for a direction that only l2 resists, within what stays stable.
        root = np.sqrt(1 - self._following)
        self._momentum = np.minimum((1 - root) / (1 + root), MOMENTUM)
        self._momentum[-1] = 0
        self._gap_weights = strengths**2 / (2 * self._l2)
        self._gap_weights[-1] = strengths[-1] ** 2 * mean_norm / 2

    def resume(self, start: Point) -> None:
        """Centre the term on `start`, and put the coefficients where its slopes do."""
        totals = self._problem.penalty.l2.copy()
        totals[self._held] += self._strengths
        self.table[:, : start.table.shape[1]] = start.table - start.gradient / totals[:, None]
        self._centre = self._last = start.table[self._held]

    def move_centre(self, table: Array, ahead: bool) -> tuple[float, float]:
        """Return the term's value at `table`, and what it adds to the duality gap."""
        current, old = table[self._held], self._centre
        distances = current - old
        squares = np.einsum("jc,jc->j", distances, distances)
        self._centre = current + self._momentum * (current - self._last) if ahead else current
        self._last = current
        self._w += (self._centre - old) * self._following
        return float(self._strengths @ squares) / 2, float(self._gap_weights @ squares)


def _norms(problem: Problem, scales: Array | None) -> Array:
    """Return the rows' squared norms, or zero for a row without weight."""
    norms = np.concatenate(problem.shards.sum(lambda part: [row_norms(part.X, scales)]))
    return np.where(problem.samples.weights > 0, norms, 0.0)


@inline
def _residual(loss: Loss, rows: Array, i: np.uint64, at: DualScratch) -> float:
    """Evaluate the row's equation at `at.u`, and return the squared residual."""
    n = width(loss)
    y, weight, q = rows[i, 2 * n + TARGET], rows[i, 2 * n + WEIGHT], rows[i, 2 * n + NORM]
    evaluate(loss, y, weight, at.u, at.slopes, at.curvatures, 0)
    size = 0.0
    for c in range(n):
        at.residual[0, c] = at.z[0, c] - at.u[0, c] - q * (at.slopes[0, c] - rows[i, n + c])
        size += at.residual[0, c] ** 2
    return size


@inline
def _solve_row(loss: Loss, rows: Array, i: np.uint64, at: DualScratch) -> None:
    """Run Newton's method on the row's equation.

    A short step is final and is not evaluated: `at.step` becomes its linear effect on the slopes.
    """
    n, to_beat = width(loss), np.inf
    for _ in range(MAX_ROW_STEPS):
        size = _residual(loss, rows, i, at)
        if size >= to_beat:
            for c in range(n):
                at.step[0, c] /= 2
                at.u[0, c] -= at.step[0, c]
            continue
        to_beat = size
        length = damp(at.curvatures, rows[i, 2 * n + NORM], at.residual, at.step)
        for c in range(n):
            at.u[0, c] += at.step[0, c]
        if length <= SHORT_STEP:
            break
    curve(at.curvatures, 0, at.step, 0)


@inline
def _add(
    j: Any, x: float, loss: Loss, scaled: bool, first: float, changes: Array, table: Array
) -> None:
    """The first change comes by value, so that a loss of one score keeps it in a register."""
    n = width(loss)
    x = x * table[j, n] if scaled else x
    if n == 1:
        table[j, 0] += x * first
    else:
        add_scaled(table, j, x, changes, 0, n)


@kernel
def _epoch(
    X: Layout,
    loss: Loss,
    offset: Array,
    order: Array,
    table: Array,
    scale: float,
    intercept_step: float,
    rows: Array,
    cold: bool,
    at: DualScratch,
) -> float:
    """Return the dual's gain, summed over the rows as they were visited."""
    n, ones = width(loss), X.n_columns
    scaled = table.shape[1] > n
    at = DualScratch(
        in_register(at.z, n),
        in_register(at.u, n),
        in_register(at.slopes, n),
        in_register(at.curvatures, n),
        in_register(at.residual, n),
        in_register(at.step, n),
    )
    gain = 0.0
    for position in range(len(order)):
        i = next_row(X, order, position, rows)
        for c in range(n):
            at.z[0, c] = table[ones, c] + (offset[i, c] if len(offset) else 0.0)
        dot_row(X, i, table, at.z, 0)
        for c in range(n):
            at.u[0, c] = at.z[0, c] if cold else rows[i, c]
        _solve_row(loss, rows, i, at)
        for c in range(n):
            change = at.slopes[0, c] + at.step[0, c] - rows[i, n + c]
            gain += 0.5 * abs(change * (at.z[0, c] - rows[i, c]))
            rows[i, c] = at.u[0, c]
            rows[i, n + c] += change
            table[ones, c] -= intercept_step * change
            at.step[0, c] = -change if scaled else -change * scale
        rows[i, 2 * n + CONDITION] = rows[i, 2 * n + NORM] * trace(at.curvatures)
        walk(X, i, coming_row(order, position), _add, (loss, scaled, at.step[0, 0], at.step, table))
    return gain
