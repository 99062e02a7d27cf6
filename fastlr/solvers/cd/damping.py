"""Adds curvature to Newton's model where the last steps showed it to be too flat.

A row far from the boundary has next to no curvature, so the model lets a step throw it far across.
The line search then cuts that step, which loses the model's zeros.
"""

from collections.abc import Callable

import numpy as np

from fastlr.objective.losses import Loss, evaluate_rows
from fastlr.objective.point import Point, Scored, max_curvatures
from fastlr.objective.problem import Problem
from fastlr.runtime.types import Array
from fastlr.solvers.newton import Move

EXCESS = 10  # A secant counts if it is this many times the curvature, so never near the optimum.
FAR = 2.0  # Nor is it worth taking unless the curvature's logarithm may have changed by this much.
SHORTER = 8  # Secants are taken over the whole step, then over this share of it, and so on.
# After a cut step, old secants are kept for a few iterations, and multiplied by these in turn.
FADING = 1 / 4, 1 / 16, 1 / 64, 1 / 256
FIRST_SHARE = 0.05  # Uniform damping starts at this share of the most curvature of a row.
# It grows by this factor after a cut step. It then falls by this factor, by its square and so on,
# and is dropped in the end.
FACTOR, MAX_RELIEF = 4, 4**4


def choose_damping(problem: Problem) -> Callable[[Point, Move], Point]:
    """Return a function that gives a point, and the move to it, the curvatures for its model."""
    if problem.loss.constant_hessian:
        return lambda point, move: point
    # A cluster cannot keep secants, and the rows of a hinge that matter change at every step.
    uniform = problem.on_cluster or problem.loss.in_pieces
    return _Uniform().damp if uniform else _Secants().damp


class _Uniform:
    """Levenberg and Marquardt's damping, of all rows alike."""

    def __init__(self) -> None:
        self._share, self._last_share, self._relief = 0.0, FIRST_SHARE, 1.0

    def damp(self, point: Point, move: Move) -> Point:
        if move.length < 1:
            self._share = min(FACTOR * self._share, 1.0) or self._last_share
            self._relief = 1.0
        elif self._share:
            self._last_share = self._share
            self._relief *= FACTOR
            self._share = self._share / self._relief if self._relief < MAX_RELIEF else 0.0
        return point.damped(self._share) if self._share else point


class _Secants:
    """A secant of a row's slope, over the way that it was last sent, remembers the boundary."""

    def __init__(self) -> None:
        self._since_cut = len(FADING)
        self._last: Point | None = None

    def damp(self, point: Point, move: Move) -> Point:
        self._since_cut = 0 if move.length < 1 else self._since_cut + 1
        if not move.length:  # The point is the old one, and knows nothing of the step.
            return point.damped(1.0)
        if move.line:
            scored = point.scored.apply(_with_secants, point.problem.loss, move.length)
            point = point.with_curvatures(scored)
        if self._last and self._since_cut < len(FADING):
            floors = FADING[self._since_cut] * self._last.per_row("curvatures")
            point = point.with_curvatures(point.zip(floors).apply(_with_floors))
        self._last = point
        return point


def _with_secants(rows: Scored, loss: Loss, length: float) -> Scored:
    """The rows lie at `length` along their `changes`."""
    reach, least = max(length, 1.0), FAR / loss.self_concordance
    sizes = np.abs(rows.changes[:, 0]) if loss.n_outputs == 1 else np.ptp(rows.changes, axis=1)
    far = np.flatnonzero(sizes > least / reach)
    if not len(far):
        return rows
    y, weights, sizes = rows.samples.y[far], rows.samples.weights[far], sizes[far, None]
    scores, changes = rows.scores[far], rows.changes[far]

    def slopes_at(step: float) -> Array:
        slopes, scratch = np.empty((2, *scores.shape))
        evaluate_rows(loss, y, weights, scores + (step - length) * changes, slopes, scratch)
        return slopes

    first, secants = slopes_at(0.0), np.zeros_like(rows.curvatures)
    while reach >= length and reach * sizes.max() > least:
        secants[far] = np.maximum(secants[far], np.abs(slopes_at(reach) - first) / (reach * sizes))
        reach /= SHORTER
    return _with_floors((rows, np.minimum(secants, max_curvatures(rows, loss)[:, None])))


def _with_floors(pair: tuple[Scored, Array]) -> Scored:
    rows, floors = pair
    curvatures = np.where(floors > EXCESS * rows.curvatures, floors, rows.curvatures)
    return rows._replace(curvatures=curvatures)
