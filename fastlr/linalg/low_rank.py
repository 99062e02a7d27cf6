"""A preconditioner for columns: their diagonal, and the two things that spoil it for sparse data.

Columns of positive values all lean on their means, which gives one huge eigenvalue for each class.
And rare columns with the same peak, the row that gives most of their curvature, are nearly twins.
Each is a term of rank one, so the Sherman-Morrison formula inverts the sum.
"""

from typing import NamedTuple

import numpy as np

from fastlr.matrix.column_subset import Columns
from fastlr.matrix.layouts import entry, span
from fastlr.runtime.jit import kernel
from fastlr.runtime.types import Array

RARE = 200  # entries; a longer column has no peak to speak of
MOST_PEAK = 0.99  # the share of a column's curvature that its peak may stand for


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


class Sketch:
    """`spreads` is the diagonal about the `means`, which are scaled so that their squares add."""

    def __init__(self, columns: Columns, curvatures: Array, spreads: Array, means: Array) -> None:
        rows, peaks = np.zeros(len(spreads), np.intp), np.zeros(len(spreads))
        _find_peaks(columns, curvatures, rows, peaks)
        most = np.sqrt(MOST_PEAK * spreads)
        peaks = np.clip(peaks, -most, most)
        self._inverses = 1 / (spreads - peaks**2)
        groups = np.unique(rows, return_inverse=True)[1]
        self._terms = [_RankOnes.build(groups, peaks, self._inverses * peaks)]
        self._terms.append(_RankOnes.build(columns.classes, means, self.solve(means)))

    def solve(self, residual: Array) -> Array:
        solution = self._inverses * residual
        for term in self._terms:
            _correct(*term, solution)
        return solution


@kernel
def _find_peaks(columns: Columns, curvatures: Array, rows: Array, peaks: Array) -> None:
    for place in range(len(rows)):
        j, c, most = columns.features[place], columns.classes[place], 0.0
        start, stop = span(columns.packed, j)
        for k in range(start, stop if stop - start < RARE else start):
            i, x = entry(columns.packed, j, k)
            if x * x * curvatures[c, i] > most:
                most = x * x * curvatures[c, i]
                rows[place] = c * curvatures.shape[1] + np.int64(i)
                peaks[place] = x * np.sqrt(curvatures[c, i])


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
