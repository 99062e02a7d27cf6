"""Dual coordinate descent for the L2 penalty (after Yu, Huang and Lin).

Each row holds slopes `a`, and `w = -X' a / l2` throughout. A visit sets the row's slopes to the
loss's at the scores `u` that they themselves lead to:

    u = z - q (slope(u) - a),    z the row's current scores and q = sum_j x_j^2 / l2_j.

The intercept is a feature whose penalty is anchored at its own last value, each epoch anew (the
method of multipliers), so that in the end it is not penalised at all.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastlr.jit import Array, inline, kernel
from fastlr.matrix.layouts import Layout, add_row, dot_row, entry, span
from fastlr.matrix.products import row_norms
from fastlr.model.curvature import curve, damp
from fastlr.model.losses import Loss, evaluate, width
from fastlr.model.objective import Point
from fastlr.solvers.iterate import Iterate, Settings
from fastlr.solvers.row_order import next_row, records
from fastlr.solvers.shuffle import Shuffler
import os
E=lambda k,d: float(os.environ.get(k,d))

# A row's record: its scores u, its slopes a, and then these.
TARGET, WEIGHT, NORM, GAIN, STIFF = range(5)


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
    n_scores = problem.shape[1]
    l2 = problem.penalty.l2[:-1]
    inverses = 1 / l2
    norms = row_norms(X, inverses)
    mobility = E("MOB",0.1) * float(norms.mean()) * problem.intercept
    rows = records(len(y), 2 * n_scores + 5)
    rows[:, 2 * n_scores : 2 * n_scores + 3].T[:] = y, weights, norms + mobility
    table = np.zeros(problem.shape)
    table[-1] = anchor = start.table[-1].copy()

    uniform = l2.min() == l2.max()
    scale, scales = (float(inverses[0]), None) if uniform else (1.0, inverses)
    everyone = order = np.flatnonzero(weights).astype(np.uint32)
    shuffler, scratch = Shuffler(settings.seed), DualScratch(*np.empty((6, 1, n_scores)))
    first = True
    rng=np.random.default_rng(0); credit=rng.random(len(y))
    while True:
        shuffler.shuffle(order)
        A=int(E("AVG",1)); mean=0;gain=loss=0
        for part in np.array_split(order,A):
            l,g = _epoch(X, problem.loss, offset, part, table, scale, scales, mobility, rows, first, E("OM",1), E("TH",.7),scratch)
            loss+=l;gain+=g
            mean=mean+table/A
        first = False
        pull = table[-1] - anchor
        gain += float(pull @ pull) / (2 * mobility) if mobility else 0.0
        yield Iterate(Point(problem, mean), gain / (loss + problem.penalty.value(table)))
        anchor += pull
        table[-1] += pull
        if E("SKIP",0):
            st=rows[:,2*n_scores+STIFF]
            credit+=np.clip((st/st.mean()*E("SKIP",0))**E("SP",1),E("LO",.25),E("HI",1))
            v=credit.astype(int);credit-=v
            order=np.repeat(everyone,v)
            if E("V",0):print(len(order)/len(y),st.mean())


@inline
def _residual(loss: Loss, rows: Array, i: np.uint64, at: DualScratch) -> tuple[float, float]:
    """Evaluate the row's equation at `at.u`. Return the loss and the squared residual."""
    n = width(loss)
    y, weight, q = rows[i, 2 * n + TARGET], rows[i, 2 * n + WEIGHT], rows[i, 2 * n + NORM]
    value = evaluate(loss, y, weight, at.u, at.slopes, at.curvatures, 0)
    size = 0.0
    for c in range(n):
        at.residual[0, c] = at.z[0, c] - at.u[0, c] - q * (at.slopes[0, c] - rows[i, n + c])
        size += at.residual[0, c] ** 2
    return value, size


@kernel
def _epoch(
    X: Layout,
    loss: Loss,
    offset: Array,
    order: Array,
    table: Array,
    scale: float,
    scales: Any,
    mobility: float,
    rows: Array,
    first: bool,
    omega: float,
    th: float,
    at: DualScratch,
) -> tuple[float, float]:
    n, ones = width(loss), X.n_columns
    total = gain = 0.0
    for position in range(len(order)):
        i = next_row(X, order, position, rows)
        for c in range(n):
            at.z[0, c] = table[ones, c] + (offset[i, c] if len(offset) else 0.0)
        dot_row(X, i, table, at.z, 0)
        for c in range(n):
            at.u[0, c] = at.z[0, c] if first else rows[i, c]

        # Newton's method with backtracking. Near the optimum the first step is short, and final.
        to_beat = np.inf
        for _ in range(60):
            value, size = _residual(loss, rows, i, at)
            if size >= to_beat:
                for c in range(n):
                    at.step[0, c] /= 2
                    at.u[0, c] -= at.step[0, c]
                continue
            to_beat = size
            length = damp(at.curvatures, rows[i, 2 * n + NORM], at.residual, at.step)
            for c in range(n):
                at.u[0, c] += at.step[0, c]
            if length <= th:
                break

        curve(at.curvatures, 0, at.step, 0)
        st=0.0
        for c in range(n):
            st+=at.curvatures[0,c]*(1 if n==1 else 1-at.curvatures[0,c])
            change = omega*(at.slopes[0, c] + at.step[0, c] - rows[i, n + c])
            gain += 0.5 * abs(change * (at.z[0, c] - rows[i, c]))
            rows[i, c] = at.u[0, c]
            rows[i, n + c] += change
            table[ones, c] -= mobility * change
            at.step[0, c] = -scale * change
        rows[i,2*n+STIFF]=st*rows[i, 2 * n + NORM]
        total += value
        if scales is None:
            add_row(X, i, at.step, 0, table)
        else:
            start, stop = span(X, i)
            for k in range(start, stop):
                j, x = entry(X, i, k)
                for c in range(n):
                    table[j, c] += x * scales[j] * at.step[0, c]
    return total, gain
