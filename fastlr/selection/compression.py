"""Least squares on many rows, restated on a few rows that have the same means and covariances.

It costs one Gram matrix, which a path repays many times over.
"""

from dataclasses import replace

import numpy as np

from fastlr.jit import Array
from fastlr.matrix.columns import ByColumns
from fastlr.matrix.layouts import dense_rows
from fastlr.matrix.products import gram, multiply_transposed
from fastlr.matrix.shards import LocalShards
from fastlr.model.problem import Problem, Samples
from fastlr.selection.solution import Solution
from fastlr.solvers.stopping import EPSILON

MIN_SHRINKAGE = 4  # of the entries
PASSES_SAVED = 5  # at each strength


def pays(problem: Problem, n_strengths: int) -> bool:
    size = problem.shape[0]
    return (
        problem.quadratic
        and not problem.has_free_features  # their size, and so the rounding, has no bound
        and problem.n_entries >= MIN_SHRINKAGE * 2 * size**2
        and problem.gram_cost + size**3 <= PASSES_SAVED * n_strengths * problem.n_entries
    )


class Compressed:
    """`problem` has the same objective as the whole one, but for rounding."""

    def __init__(self, whole: Problem) -> None:
        moments = whole.shards.sum(_second_moments)
        self._norms = np.sqrt(moments.diagonal())
        total, sums = moments[-2, -2], np.delete(moments[-2], -2)
        moments = np.delete(np.delete(moments, -2, axis=0), -2, axis=1)
        # Scaled, so that a large column's rounding does not swamp a small one.
        norms = np.delete(self._norms, -2)
        scales = np.where(norms > 0, norms, 1.0)
        scatter = (moments - np.outer(sums, sums / total)) / np.outer(scales, scales)
        variances, axes = np.linalg.eigh(scatter)
        spread = (axes * np.sqrt(np.maximum(variances, 0) * len(sums) / total)).T * norms
        rows = sums / total + np.vstack([spread, -spread])

        X, weights = dense_rows(rows[:, :-1]), np.full(len(rows), total / len(rows))
        samples = Samples(X, rows[:, -1].copy(), weights, np.empty((0, 1)))
        shards = LocalShards([samples], whole.pool)
        self.problem = replace(whole, shards=shards, local=samples, by_columns=ByColumns(X))

    def doubt(self, solution: Solution) -> float:
        """Return the relative error that rounding may have brought to the objective here."""
        size = self._norms[solution.rows] @ np.abs(solution.table[:, 0]) + self._norms[-1]
        return float(len(self._norms) * EPSILON * size**2 / max(solution.value, 1e-300))


def _second_moments(samples: Samples) -> Array:
    """Return the weighted Gram matrix of `[X, 1, y - offset]`."""
    X, y, weights, offset = samples
    target = y - offset[:, 0] if len(offset) else y
    cross = multiply_transposed(X, (weights * target)[:, None])
    return np.block([[gram(X, weights[:, None])[:, :, 0], cross], [cross.T, weights @ target**2]])
