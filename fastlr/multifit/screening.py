"""Solves a sparse problem on the few columns that matter, and proves that the others do not.

The loss is smooth, so a point within `gap` of the optimum has a gradient within
`|x_j| sqrt(2 max_curvature gap)` of the optimum's. If that keeps every column left out within its
L1 penalty, then the narrow problem's optimum, and so its error bound, is the whole problem's.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from fastlr.matrix.columns import ByColumns, column_counts, select_columns
from fastlr.matrix.layouts import slice_rows
from fastlr.matrix.products import column_moments
from fastlr.matrix.shards import LocalShards, Shards
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime.jit import kernel
from fastlr.runtime.lazy import lazy
from fastlr.runtime.types import Array
from fastlr.validation.values import LARGEST

LOOK_AHEAD = 0.75  # a new choice of columns should last until this share of the strength
MAX_SHARE = 0.7  # of the entries; a narrow problem with more is not worth its copy
MIN_ENTRIES = 100_000  # with fewer, a pass costs less than the choosing


class Narrow:
    """A problem cut down to some columns, with the same row shards."""

    def __init__(self, whole: Problem, chosen: Array) -> None:
        self.chosen, self.rows = chosen, np.flatnonzero(chosen)  # of the table, intercept included
        X = select_columns(whole.samples.X, self.rows[:-1])
        parts, start = [], 0
        for part in _parts(whole.shards):
            parts.append(part._replace(X=slice_rows(X, slice(start, start + len(part.y)))))
            start += len(part.y)
        self.problem = replace(
            whole,
            penalty=whole.penalty.take(self.rows),
            shards=LocalShards(parts, whole.pool),
            local=whole.samples._replace(X=X),
            by_columns=ByColumns(X),
        )

    def cut(self, point: Point) -> Point:
        """Return the same point in the narrow problem."""
        gradient = point.loss_gradient[self.rows]
        return _moved(point, self.problem, point.table[self.rows], loss_gradient=gradient)

    def widen(self, point: Point, whole: Problem) -> Point:
        table = np.zeros(whole.shape)
        table[self.rows] = point.table
        return _moved(point, whole, table)


class Screen:
    """Chooses the columns along one path. `problem` has the penalty of strength 1."""

    def __init__(self, problem: Problem, tol: float) -> None:
        self._problem, self._tol = problem, tol
        self._narrow: Narrow | None = None
        self._strongest = np.inf  # the pull of any column left out, if the last fit was proved
        self._pays = problem.has_l1 and problem.n_entries >= MIN_ENTRIES

    def narrow(self, last: Point, last_strength: float, strength: float) -> Narrow | None:
        """Keep what the strong rule keeps (Tibshirani and others), or return None to keep all."""
        threshold = min(2 * strength - last_strength, strength)
        if not self._pays or threshold <= 0:
            return None
        strongest, self._strongest = self._strongest, np.inf
        kept = self._narrow and not last.table[~self._narrow.chosen].any()  # tracking may add some
        if strongest >= threshold or not kept:
            pulls = self._pulls(last, self._tol)
            chosen = (pulls >= min(threshold, LOOK_AHEAD * strength)) | last.table.any(axis=1)
            self._pays = bool(self._counts @ chosen[:-1] <= MAX_SHARE * self._problem.n_entries)
            self._narrow = Narrow(self._problem, chosen) if self._pays else None
        return self._narrow

    def proves(self, point: Point, strength: float, error: float) -> bool:
        """Whether no column left out can be in use at the optimum, for a fit with this error."""
        assert self._narrow is not None
        strongest = (self._pulls(point, error) * ~self._narrow.chosen).max()
        self._strongest = strongest if strongest <= strength else np.inf
        return bool(strongest <= strength)

    def _pulls(self, point: Point, error: float) -> Array:
        """Return the highest strength whose penalty each column's gradient might overcome."""
        l1, l1_negative, _ = self._problem.penalty
        gap = error * point.value + self._problem.rounding
        radius = np.sqrt(2 * self._problem.loss.max_curvature * gap)
        pulls = np.empty(len(l1))
        _fill_pulls(l1, l1_negative, point.loss_gradient, self._norms, radius, pulls)
        return pulls

    @lazy
    def _norms(self) -> Array:
        return np.sqrt(column_moments(self._problem.samples.X, self._problem.samples.weights)[:, 1])

    @lazy
    def _counts(self) -> Array:
        return column_counts(self._problem.samples.X).astype(float)


@kernel
def _fill_pulls(
    l1: Array, l1_negative: Array, gradient: Array, norms: Array, radius: float, out: Array
) -> None:
    for j in range(len(out)):
        doubt, pull = radius * norms[j], 0.0
        for c in range(gradient.shape[1]):
            up, down = doubt - gradient[j, c], doubt + gradient[j, c]
            pull = max(pull, up if l1_negative[j] == np.inf else max(up, down))
        out[j] = pull / l1[j] if l1[j] else LARGEST


def _parts(shards: Shards) -> list[Any]:
    assert isinstance(shards, LocalShards)
    return list(shards.parts)


def _moved(point: Point, problem: Problem, table: Array, **known: Any) -> Point:
    """Return a point of another problem that gives every row the same score."""
    pairs = zip(_parts(point.scored), _parts(problem.shards), strict=True)
    scored = [rows._replace(samples=samples) for rows, samples in pairs]
    return Point(problem, table, scored=LocalShards(scored, problem.pool), **known)
