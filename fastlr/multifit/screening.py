"""Solves a sparse problem on the columns that the strong rule keeps (Tibshirani and others).

The rule can be wrong, so the solution counts only once it is certified on all columns.
"""

from dataclasses import replace

import numpy as np

from fastlr.matrix.columns import select_columns
from fastlr.matrix.layouts import slice_rows
from fastlr.matrix.shards import LocalShards
from fastlr.objective.data import Data
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime import costs
from fastlr.runtime.types import Array

LOOK_AHEAD = 0.75  # A new choice of columns should last until this share of the strength.
MAX_SHARE = 0.7  # A reduced problem with more of the entries is not worth its copy.
MIN_ENTRIES = 2 * costs.CALL  # With fewer, a pass costs less than the choosing.


class Reduced:
    """A problem cut down to some columns, with the same row shards."""

    def __init__(self, whole: Problem, chosen: Array) -> None:
        self.chosen, self.rows = chosen, np.flatnonzero(chosen)  # The intercept is among them.
        columns = self.rows[:-1]
        samples = whole.samples._replace(X=select_columns(whole.samples.X, columns))
        assert isinstance(whole.shards, LocalShards)
        parts, start = [], 0
        for part in whole.shards.parts:
            parts.append(part._replace(X=slice_rows(samples.X, slice(start, start + len(part.y)))))
            start += len(part.y)
        data = Data.in_process(samples, whole.pool, whole.data.origin.take(columns))
        data = replace(data, shards=LocalShards(parts, whole.pool))
        self.problem = replace(whole, penalty=whole.penalty.take(self.rows), data=data)

    def restrict(self, point: Point) -> Point:
        """Return the same point in the reduced problem."""
        gradient = point.loss_gradient[self.rows]
        return point.moved(self.problem, point.table[self.rows], loss_gradient=gradient)

    def extend(self, point: Point, whole: Problem) -> Point:
        table = np.zeros(whole.shape)
        table[self.rows] = point.table
        return point.moved(whole, table)


class StrongRule:
    """Chooses the columns along one path. `problem` has the penalty of strength 1."""

    def __init__(self, problem: Problem, always: bool) -> None:
        self._problem, self._always = problem, always
        self._reduced: Reduced | None = None
        self._pays = problem.has_l1 and (always or problem.n_entries >= MIN_ENTRIES)

    def reduce(self, last: Point, last_strength: float, strength: float) -> Reduced | None:
        """Return the problem to solve at `strength`, or None for the whole one."""
        problem, threshold = self._problem, min(2 * strength - last_strength, strength)
        if not self._pays or threshold <= 0:
            return None
        critical = problem.penalty.critical_strengths(last.loss_gradient)
        critical[last.table.any(axis=1)] = np.inf
        if self._reduced is None or (critical[~self._reduced.chosen] >= threshold).any():
            chosen = critical >= min(threshold, LOOK_AHEAD * strength)
            assert problem.data.by_columns is not None
            entries = problem.data.by_columns.counts()[chosen][:-1].sum(dtype=float)
            self._pays = self._always or entries <= MAX_SHARE * problem.n_entries
            self._reduced = Reduced(problem, chosen) if self._pays else None
        return self._reduced
