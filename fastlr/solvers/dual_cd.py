"""Dual coordinate descent for the L2 penalty (after Yu, Huang and Lin).

Each row holds slopes `a`, and `w = -X' a / l2` throughout. A visit sets the row's slopes to the
loss's at the scores `u` that they themselves lead to:

    u = z - q (slope(u) - a),    z the row's current scores and q = sum_j x_j^2 / l2_j.

Progress is slow where q times the loss's curvature, the row's stiffness, is large, and an
unpenalised intercept makes it infinite. So coefficients are also tied to where they stood after
the last epoch (the proximal point method), which lowers q and leaves the optimum where it is.
"""

from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from fastlr.convergence.bounds import gap
from fastlr.convergence.iterate import Iterate, Settings
from fastlr.matrix.layouts import Layout
from fastlr.matrix.products import row_norms
from fastlr.matrix.row_order import coming_row, next_row, records, stints
from fastlr.matrix.rows import add_scaled, dot_row, walk
from fastlr.matrix.shuffle import Shuffler
from fastlr.objective.hessian import curve, damp, trace
from fastlr.objective.losses import Loss, evaluate, evaluate_rows, width
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime.jit import in_register, inline, kernel
from fastlr.runtime.types import Array

# A row's record: its scores u, its slopes a, and then these.
TARGET, WEIGHT, NORM, STIFFNESS = range(4)

OVERSTEP = 0.75  # understating q over-relaxes just the stiff rows; it is stable above one half
SOFT = 3.0  # a mean stiffness below which only the intercept is worth tying
TIE = 0.025  # the strength of a tie at first, as a share of the feature's curvature
MOMENTUM = 0.5  # the most by which the anchor runs ahead of the coefficients
STIFF = 4.0  # rows stiffer than this get extra visits, if they are a minority
INTERCEPT_SHARE = 0.1  # what the intercept adds to the mean q
CACHED = 2**18  # coefficients that stay in a core's own cache
RETIE_AT = (2, 5)  # epochs; the curvatures settle as the fit goes on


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
    ties = _Ties(start, rows[:, 2 * n + NORM], settings.tol)
    warm = start.table[:-1].any() and (
        gap(problem.penalty, start.table[:-1], start.loss_gradient, start.value) < start.value
    )
    if warm:
        rows[:, :n], rows[:, n : 2 * n] = start.per_row("scores"), start.per_row("slopes")
        ties.resume(start)

    order = np.flatnonzero(weights).astype(np.uint32)
    shuffler, scratch = Shuffler(settings.seed), DualScratch(*np.empty((6, 1, n)))

    def visit(order: Array, cold: bool = False) -> float:
        return sum(
            _epoch(X, problem.loss, offset, stint, *ties.state(), rows, cold, scratch)
            for stint in stints(shuffler.shuffle(order), X, n)
        )

    value = last_gain = np.inf
    for epoch in count(1):
        gain = visit(order, cold=epoch == 1 and not warm)
        if epoch > 2:
            stiff = np.flatnonzero(rows[:, 2 * n + STIFFNESS] > STIFF).astype(np.uint32)
            for _ in range(
                min(len(order) // len(stiff), 10) if 0 < len(stiff) < len(order) / 2 else 0
            ):
                visit(stiff)
        point = Point(problem, ties.table[:, :n].astype(np.float64, order="C"))
        if gain > value / 100 or epoch == 1:
            scores = np.ascontiguousarray(rows[:, :n])
            loss = evaluate_rows(problem.loss, y, weights, scores, *np.empty((2, *scores.shape)))
            value = max(loss + problem.penalty.value(point.table), 1e-300)
        pull, slack = ties.move_anchor(point.table, ahead=epoch > 4)
        rate, last_gain = min(gain / last_gain, 0.6) if last_gain else 0.0, gain
        witness = partial(point.tangent, rows[:, :n])
        yield Iterate(point, (gain * max(rate / (1 - rate), 0.2) + slack) / value, witness=witness)

        if ties.all_features:
            # Weak ties leave the rows stiff, and strong ones hold the coefficients back.
            factor = 1 / 4 if pull > 5 * gain else 3.0 if 15 * max(pull, slack) < gain else 1.0
            if epoch in RETIE_AT and not problem.quadratic:
                ties.tie(witness().moments[1], ties.share)
            elif epoch > 3 and factor != 1:
                ties.tie(ties.curvatures, min(ties.share * factor, n))


class _Ties:
    """The coefficients under the extra penalty `sum(strengths * (w - anchor)^2) / 2`.

    When all features are tied, `table` has one more column: `1 / (l2 + strengths)`.
    """

    def __init__(self, start: Point, norms: Array, tol: float) -> None:
        problem = self._problem = start.problem
        size, n = problem.shape
        l2, self._norms = problem.penalty.l2, norms
        uniform = l2[:-1].min() == l2[:-1].max()
        plain = _norms(problem, None) / l2[0] if uniform else _norms(problem, 1 / l2)
        stiffness = plain @ start.per_row("curvatures").max(axis=1)
        soft = stiffness <= SOFT * np.count_nonzero(problem.samples.weights)
        self.all_features = not (uniform and soft)
        # A large table is read at the speed of memory. Rounding it costs far less than `tol`.
        compact = size * n > CACHED and tol > 1e-9 and not self.all_features
        self.table = np.zeros((size, n + self.all_features), np.float32 if compact else np.float64)
        self.table[-1, :n] = start.table[-1]
        self._tied = slice(None) if self.all_features else slice(-1, None)
        self._w, self._l2 = self.table[self._tied, :n], l2[self._tied]
        self._anchor = self._last = self._w.astype(np.float64)
        self._strengths = np.ones(len(self._w))
        if self.all_features:
            self.tie(start.moments[1], TIE * max(n / 2, 1))
        else:
            self._finish(np.zeros(1), plain)

    def state(self) -> tuple[Array, float, float]:
        """Return the table, and how far a unit of slope moves a coefficient and the intercept."""
        return self.table, 1 / self._problem.penalty.l2[0], self._mobility

    def tie(self, curvatures: Array, share: float) -> None:
        self.curvatures, self.share = curvatures, share
        # Common features are often collinear, and then only l2 resists: so tie them a little less.
        typical = 10 * np.median(curvatures[curvatures > 0])
        strengths = share * curvatures**0.75 * typical**0.25
        self.table[:, -1] = inverses = 1 / (self._l2 + strengths)
        self._finish(strengths, _norms(self._problem, inverses))

    def _finish(self, strengths: Array, norms: Array) -> None:
        """Tie the intercept too, and move the coefficients to where the slopes now put them."""
        mobility = INTERCEPT_SHARE * float(norms.mean()) or 1.0
        strengths[-1] = 1 / mobility
        self._mobility = mobility * self._problem.intercept
        self._norms[:] = OVERSTEP * (norms + self._mobility)
        rescale = (self._l2 + self._strengths) / (self._l2 + strengths)
        self._w[:] = self._anchor + (self._w - self._anchor) * rescale[:, None]
        self._strengths = strengths
        self._following = (strengths / (self._l2 + strengths))[:, None]
        # Nesterov's momentum for a direction that only l2 resists, within what stays stable.
        root = np.sqrt(1 - self._following)
        self._momentum = np.minimum((1 - root) / (1 + root), MOMENTUM)
        self._momentum[-1] = 0
        self._gap_weights = strengths**2 / (2 * self._l2)
        self._gap_weights[-1] = strengths[-1] ** 2 * float(norms.mean()) / 2

    def resume(self, start: Point) -> None:
        """Anchor at `start`, and put the coefficients where its slopes do."""
        totals = self._problem.penalty.l2.copy()
        totals[self._tied] += self._strengths
        self.table[:, : start.table.shape[1]] = start.table - start.gradient / totals[:, None]
        self._anchor = self._last = start.table[self._tied]

    def move_anchor(self, table: Array, ahead: bool) -> tuple[float, float]:
        """Return the ties' energy at `table`, and what they add to the duality gap."""
        current, old = table[self._tied], self._anchor
        stretch = current - old
        squares = np.einsum("jc,jc->j", stretch, stretch)
        self._anchor = current + self._momentum * (current - self._last) if ahead else current
        self._last = current
        self._w += (self._anchor - old) * self._following
        return float(self._strengths @ squares) / 2, float(self._gap_weights @ squares)


def _norms(problem: Problem, scales: Array | None) -> Array:
    return np.concatenate(problem.shards.sum(lambda part: [row_norms(part.X, scales)]))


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
    for _ in range(60):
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
        if length <= 0.7:
            break
    curve(at.curvatures, 0, at.step, 0)


@inline
def _add(
    j: Any, x: float, loss: Loss, tied: bool, first: float, changes: Array, table: Array
) -> None:
    """The first change comes by value, so that a loss of one score keeps it in a register."""
    n = width(loss)
    x = x * table[j, n] if tied else x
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
    mobility: float,
    rows: Array,
    cold: bool,
    at: DualScratch,
) -> float:
    """Return the dual's gain, summed over the rows as they were visited."""
    n, ones = width(loss), X.n_columns
    tied = table.shape[1] > n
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
            table[ones, c] -= mobility * change
            at.step[0, c] = -change if tied else -change * scale
        rows[i, 2 * n + STIFFNESS] = rows[i, 2 * n + NORM] * trace(at.curvatures)
        walk(X, i, coming_row(order, position), _add, (loss, tied, at.step[0, 0], at.step, table))
    return gain
