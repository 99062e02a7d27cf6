"""Where independent problems reach the solver together: classes, labels, targets and folds."""

from collections.abc import Sequence

import numpy as np

from fastlr.convergence.driver import Outcome
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime import costs
from fastlr.runtime.lanes import run_in_lanes
from fastlr.validation.options import Options

LEAST_GROUP = 4  # A shared pass costs about as much as three single ones.
MAX_GROUP = 32  # problems that one thread holds at a time
HELD_FLOATS = 2**26  # 512 MB, for the groups of all threads
HELD_VECTORS = 8  # A problem and its outcome hold about so many floats for each row and column.


def solve_together(starts: Sequence[Point], options: Options) -> list[Outcome]:
    """Solve the problem of each start, from there. Those on one matrix share their passes."""

    def solve(k: int) -> Outcome:
        return options.run(starts[k], _hear_cancellation)

    if len(starts) >= LEAST_GROUP and can_share(starts[0].problem):
        return run_in_lanes(solve, len(starts))
    return [solve(k) for k in range(len(starts))]


def can_share(problem: Problem) -> bool:
    """Several scores already fill a vector, and a small pass costs less than its Python."""
    is_large = problem.n_entries >= 2 * costs.CALL
    return is_large and problem.shape[1] == 1 and not problem.on_cluster


def _hear_cancellation(n_iter: int, point: Point, error: float) -> bool:
    """A cancelled job's pool raises, but a row solver's epoch does not go through the pool."""
    point.problem.pool.map(bool, ())
    return False


def split_groups(count: int, n_threads: int, n_floats: int) -> list[list[int]]:
    """Share out `count` problems, each of `n_floats` scores and coefficients, in equal groups."""
    size = np.clip(HELD_FLOATS // (HELD_VECTORS * n_floats * n_threads), 1, MAX_GROUP)
    n_turns = -(-count // (size * n_threads))
    groups = np.array_split(np.arange(count), min(n_turns * n_threads, count))
    return [group.tolist() for group in groups]
