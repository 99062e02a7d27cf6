"""The points of a path, kept without their zeros so that X's width does not matter."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastlr.convergence.driver import Outcome, Status
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.results import Fit
from fastlr.runtime.lazy import lazy
from fastlr.runtime.types import Array
from fastlr.validation.problem import Units


class Solution(NamedTuple):
    """An `Outcome` whose table has only the increasing `rows` that are not zero."""

    rows: Array
    table: Array
    value: float
    status: Status
    error: float
    history: list[float]
    solver: str

    @classmethod
    def from_outcome(cls, outcome: Outcome) -> "Solution":
        point = outcome.point
        rows = np.flatnonzero(point.table.any(axis=1))
        return cls(rows, point.table[rows], point.value, *outcome[1:])

    def point(self, problem: Problem) -> Point:
        table = np.zeros(problem.shape)
        table[self.rows] = self.table
        return Point(problem, table)


class Visit:
    """A point of the path. One that was tracked becomes a `Point` only if a solver needs it."""

    def __init__(
        self, problem: Problem, strength: float, solution: Solution, **known: Point
    ) -> None:
        self._problem, self.strength, self.solution = problem, strength, solution
        vars(self).update(known)

    @lazy
    def point(self) -> Point:
        return self.solution.point(self._problem.times(self.strength))


class PackedFit(NamedTuple):
    """A solution in the caller's units."""

    rest: Fit  # with an empty `coef`
    counts: Array  # of the coefficients in use, for each score
    features: Array
    values: Array

    @classmethod
    def from_solution(cls, solution: Solution, problem: Problem, units: Units) -> "PackedFit":
        rows, table, value, status, error, history, solver = solution
        if len(rows) and rows[-1] == problem.shape[0] - 1:
            rows = rows[:-1]
        else:
            table = np.vstack([table, np.zeros(table.shape[1])])
        shifts = None if units.shifts is None else units.shifts[rows]
        coef, intercept = Units(len(rows), slice(None), shifts, units.target_shift).to_caller(table)
        coef = np.atleast_2d(coef)
        scores, places = np.nonzero(coef)
        features = (rows if isinstance(units.columns, slice) else units.columns[rows])[places]
        record = float(value), float(error), status, len(history), solver, np.array(history)
        counts = np.bincount(scores, minlength=len(coef))
        rest = Fit(np.empty(0), intercept, *record)
        return cls(rest, counts, features.astype(np.int32), coef[scores, places])


def stack(fits: Sequence[PackedFit], n_features: int) -> Any:
    """Return the coefficients as one sparse matrix, with a row for each fit and score."""
    _, counts, features, values = zip(*fits, strict=True)
    indptr = np.cumsum(np.concatenate([[0], *counts]))
    indptr = indptr.astype(np.int32 if indptr[-1] < 2**31 else np.int64)
    parts = np.concatenate(values), np.concatenate(features), indptr
    return sp.csr_array(parts, shape=(len(indptr) - 1, n_features))
