"""A preconditioner for columns: their diagonal, and the two things that spoil it for sparse data.

Columns of positive values all lean on their means, which gives one huge eigenvalue for each class.
And rare columns that get most of their curvature from the same dominant row are nearly parallel.
Each is a term of rank one, so the Sherman-Morrison formula inverts the sum.
"""

from typing import NamedTuple

import numpy as np

from fastlr.matrix.column_subset import Columns
from fastlr.matrix.layouts import entry, span
from fastlr.runtime.jit import kernel
from fastlr.runtime.types import Array

RARE = 200  # A column with more entries has no dominant row to speak of.
MAX_DOMINANCE = 0.99  # One row may stand for this share of a column's curvature at most.


class _RankOnes(NamedTuple):
    """The correction to an inverse for terms `vector vector'`, one over each group."""

    groups: Array
    vector: Array
    solved: Array  # the inverse without these terms, times `vector`
    shrinkage: Array  # for each group
    sums: Array  # scratch

    @classmethod
    def build(cls, groups: Array, vector: Array, solved: Array) -> "_RankOnes":
        shrinkage = 1 / (1 + np.bincount(groups, vector * solved))
        return cls(groups.astype(np.uint32), vector, solved, shrinkage, np.empty(len(shrinkage)))


class DiagonalPlusLowRank:
    """`spreads` is the diagonal about the `means`, which are scaled so that their squares add."""

    def __init__(self, columns: Columns, curvatures: Array, spreads: Array, means: Array) -> None:
        rows, dominant = np.zeros(len(spreads), np.intp), np.zeros(len(spreads))
        _find_dominant_rows(columns, curvatures, rows, dominant)
        most = np.sqrt(MAX_DOMINANCE * spreads)
        dominant = np.clip(dominant, -most, most)
        self._inverses = 1 / (spreads - dominant**2)
        groups = np.unique(rows, return_inverse=True)[1]
        self._terms = [_RankOnes.build(groups, dominant, self._inverses * dominant)]
        self._terms.append(_RankOnes.build(columns.classes, means, self.solve(means)))

    def solve(self, residual: Array) -> Array:
        solution = self._inverses * residual
        for term in self._terms:
            _correct(*term, solution)
        return solution


@kernel
def _find_dominant_rows(columns: Columns, curvatures: Array, rows: Array, dominant: Array) -> None:
    for place in range(len(rows)):
        j, c, most = columns.features[place], columns.classes[place], 0.0
        start, stop = span(columns.packed, j)
        for k in range(start, stop if stop - start < RARE else start):
            i, x = entry(columns.packed, j, k)
            if x * x * curvatures[c, i] > most:
                most = x * x * curvatures[c, i]
                rows[place] = c * curvatures.shape[1] + np.int64(i)
                dominant[place] = x * np.sqrt(curvatures[c, i])


@kernel
def _correct(
    groups: Array, vector: Array, solved: Array, shrinkage: Array, sums: Array, solution: Array
) -> None:
    for group in range(len(sums)):
        sums[group] = 0.0
    for k in range(len(solution)):
        sums[groups[k]] += vector[k] * solution[k]
    for k in range(len(solution)):
        solution[k] -= solved[k] * shrinkage[groups[k]] * sums[groups[k]]
