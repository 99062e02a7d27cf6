"""Where independent problems reach the solver together: classes, labels, targets and folds."""

from collections.abc import Sequence

import numpy as np

from fastlr.convergence.driver import Outcome
from fastlr.objective.point import Point
from fastlr.validation.options import Options

MAX_GROUP = 16  # problems that one thread holds at a time
HELD_FLOATS = 2**26  # 512 MB, for the groups of all threads
HELD_VECTORS = 8  # A problem and its outcome hold about so many floats for each row and column.


def solve_together(starts: Sequence[Point], options: Options) -> list[Outcome]:
    """Solve the problem of each start, from there."""
    return [options.run(start, _hear_cancellation) for start in starts]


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
