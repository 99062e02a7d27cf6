"""The points of a path, kept without their zeros so that X's width does not matter."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastlr.convergence.certificate import Certificate, Status
from fastlr.convergence.driver import Outcome
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.results import Fit, make_fit
from fastlr.runtime.types import Array
from fastlr.validation.units import Units


class Solution(NamedTuple):
    """An `Outcome` whose table has only the increasing `rows` that are not zero."""

    rows: Array
    table: Array
    value: float
    status: Status
    certificate: Certificate
    history: list[float]
    route: tuple[str, ...]

    @property
    def error(self) -> float:
        return self.certificate.error

    @classmethod
    def from_outcome(cls, outcome: Outcome) -> Solution:
        point, status, certificate, history, route, _ = outcome
        rows = np.flatnonzero(point.table.any(axis=1))
        return cls(rows, point.table[rows], point.value, status, certificate, history, route)

    def point(self, problem: Problem) -> Point:
        table = np.zeros(problem.shape)
        table[self.rows] = self.table
        return Point(problem, table)


class PackedFit(NamedTuple):
    """A solution in the caller's units."""

    rest: Fit  # with an empty `coef`
    counts: Array  # of the coefficients in use, for each score
    features: Array
    values: Array

    @property
    def n_features_in_use(self) -> int:
        if len(self.counts) == 1:
            return len(self.features)
        return int(np.count_nonzero(np.bincount(self.features)))

    def emptied(self) -> PackedFit:
        """Return the record of the fit, without its coefficients."""
        return PackedFit(self.rest, 0 * self.counts, np.empty(0, int), np.empty(0))

    @classmethod
    def from_solution(cls, solution: Solution, problem: Problem, units: Units) -> PackedFit:
        rows, table = solution.rows, solution.table
        if len(rows) and rows[-1] == problem.shape[0] - 1:
            rows = rows[:-1]
        else:
            table = np.vstack([table, np.zeros(table.shape[1])])
        shifts = None if units.shifts is None else units.shifts[rows]
        own = units._replace(n_features=len(rows), columns=slice(None), shifts=shifts)
        coef, intercept = own.to_caller(table)
        coef = np.atleast_2d(coef)
        scores, places = np.nonzero(coef)
        features = units.feature_numbers(rows)[places]
        counts = np.bincount(scores, minlength=len(coef))
        rest = make_fit(np.empty(0), intercept, solution.value, solution, units)
        return cls(rest, counts, features.astype(np.int32), coef[scores, places])


def stack(fits: Sequence[PackedFit], n_features: int) -> Any:
    """Return the coefficients as one sparse matrix, with a row for each fit and score."""
    _, counts, features, values = zip(*fits, strict=True)
    indptr = np.cumsum(np.concatenate([[0], *counts]))
    indptr = indptr.astype(np.int32 if indptr[-1] < 2**31 else np.int64)
    parts = np.concatenate(values), np.concatenate(features), indptr
    return sp.csr_array(parts, shape=(len(indptr) - 1, n_features))


def sparse_fit(outcome: Outcome, units: Units) -> Fit:
    """Return a fit whose `coef` is a CSR matrix, with a row for each score."""
    packed = PackedFit.from_solution(Solution.from_outcome(outcome), outcome.point.problem, units)
    return replace(packed.rest, coef=stack([packed], units.n_features))
