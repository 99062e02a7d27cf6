"""Many solves on one matrix, side by side on threads: classes, pairs of classes, or targets."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastlr.api import solve
from fastlr.multifit.jobs import run_jobs
from fastlr.results import Fit
from fastlr.runtime import memory
from fastlr.runtime.progress import progress_bar
from fastlr.runtime.types import Array
from fastlr.validation.blocks import is_dask
from fastlr.validation.prepared import Prepared, PreparedRows
from fastlr.validation.values import check_offset, check_seed


def solve_each(
    A: Prepared,
    count: int,
    task: Callable[[int], dict[str, Any]],
    *,
    starts: Sequence[Any] | None = None,
    n_jobs: int | None = None,
    random_state: Any = None,
    verbose: int = 0,
    **options: Any,
) -> list[Fit]:
    """Call `solve` on A `count` times. `task(k)` returns the arguments that are the k-th's own."""
    memory.require(2 * count * A.shape[1], f"A model of {count:,} x {A.shape[1]:,} coefficients")
    shared = {"X": A, "random_state": check_seed(random_state), **options}

    def solve_one(k: int, **controls: Any) -> Fit:
        return solve(**shared | task(k), start=starts[k] if starts else None, **controls)

    if count == 1:
        return [solve_one(0, n_jobs=n_jobs, verbose=verbose)]
    with progress_bar(verbose, "fit", count) as advance:

        def job(k: int, n_threads: int, checkpoint: Callable[..., None]) -> Fit:
            fit = solve_one(k, n_jobs=n_threads, callback=checkpoint)
            advance(fit.error)
            return fit

        return run_jobs(job, count, n_jobs, A.local_entries)


def solve_columns(
    A: Prepared, count: int, task: Callable[[int], dict[str, Any]], offset: Any, **options: Any
) -> list[Fit]:
    """Do as `solve_each`, for models that each give one column of a table of scores."""
    if offset is None:
        return solve_each(A, count, task, **options)
    if not (A.on_cluster and is_dask(offset)):
        offsets = check_offset(offset, A.shape[0], count)
    elif (offsets := offset[:, None] if offset.ndim == 1 else offset).shape[1:] != (count,):
        raise ValueError(f"offset has shape {offset.shape}, where {count} columns are needed.")
    return solve_each(A, count, lambda k: task(k) | {"offset": offsets[:, k]}, **options)


def solve_pairs(
    A: Prepared, codes: Array, weights: Array | None, offset: Any, **options: Any
) -> list[Fit]:
    """Fit each pair of classes, in the order of `np.triu_indices`, on its own rows alone."""
    sizes = np.bincount(codes)
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1])
    firsts, seconds = np.triu_indices(len(sizes), 1)
    offsets = None if offset is None else check_offset(offset, len(codes), len(sizes))

    def task(k: int) -> dict[str, Any]:
        first, second = firsts[k], seconds[k]
        rows = np.concatenate([members[first], members[second]])
        return {
            "X": PreparedRows(A, rows),
            "y": codes[rows] == second,
            "sample_weight": None if weights is None else weights[rows],
            "offset": None if offsets is None else offsets[rows, second] - offsets[rows, first],
        }

    return solve_each(A, len(firsts), task, **options)
