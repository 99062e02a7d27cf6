"""Names the features to blame for separation, in two passes over X and with no factorisation."""

import numpy as np

from fastlr.convergence.separation import is_completely_separated, lone_separators
from fastlr.objective.point import Point
from fastlr.objective.problem import deviations

LEADING_SHARE = 0.25  # of the largest effect


def separating_features(point: Point) -> tuple[int, ...]:
    """Return the features that separate alone, and those that lead a combination that does.

    Along a combination the coefficients grow without end, so its effects dwarf the others.
    """
    problem = point.problem
    blamed = lone_separators(problem)
    if not blamed.any() or is_completely_separated(point):
        spreads = deviations(problem.shards, problem.data.extremes.total_weight)
        effects = np.abs(point.table[:-1]).max(axis=1) * spreads
        effects *= problem.penalty.unpenalised()[:-1]
        blamed |= effects > LEADING_SHARE * effects.max()
    return tuple(np.flatnonzero(blamed).tolist())
