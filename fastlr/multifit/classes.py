"""Many fits on one matrix, side by side on threads: classes, pairs of classes, or targets.

A class without weight has no finite optimum. So the classes that are `present` are fitted as if
its rows were not there, and it gets constant scores that always lose.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlr.api import solve_alone, starting_point
from fastlr.multifit.batch import solve_together, split_groups
from fastlr.multifit.jobs import JobPool, run_jobs
from fastlr.multifit.solution import sparse_fit
from fastlr.results import Fit, fit_from_outcome
from fastlr.runtime import memory
from fastlr.runtime.progress import progress_bar
from fastlr.runtime.threads import thread_count
from fastlr.runtime.types import Array
from fastlr.validation.blocks import is_dask
from fastlr.validation.options import Options, Task
from fastlr.validation.prepared import Prepared, PreparedRows
from fastlr.validation.problem import build_problem
from fastlr.validation.units import ABSENT
from fastlr.validation.values import check_offset

# Log-odds at which a probability is exactly 1. They are small enough to be summed with other
# scores, as bagging and one-vs-one do, and leave those their digits.
CERTAIN = 1e3

type Starts = Sequence[Any] | None


def solve_each(
    A: Prepared,
    count: int,
    task: Callable[[int], Task],
    options: Options,
    starts: Starts,
    sparse: bool = False,
) -> list[Fit]:
    """Solve `task(k)`, which is on A or some of its rows, for each k below `count`.

    With `sparse`, each fit's `coef` is a CSR matrix, so that X's width does not matter.
    """
    n_features = A.shape[1]
    if not sparse:
        memory.require(
            2 * count * n_features, f"A model of {count:,} x {n_features:,} coefficients"
        )
    if count == 1:
        fit = solve_alone(task(0), options, starts[0] if starts else None)
        return [replace(fit, coef=sp.csr_array(np.atleast_2d(fit.coef))) if sparse else fit]
    n_threads = thread_count(options.n_jobs, A.local_entries)
    # A pair of classes has its own copy of its rows, and a cluster its own copy of each target.
    shares_rows = not A.on_cluster and task(0).A is A
    singles = [[k] for k in range(count)]
    groups = split_groups(count, n_threads, A.shape[0] + A.n_columns) if shares_rows else singles
    finish = sparse_fit if sparse else fit_from_outcome

    def job(number: int, pool: JobPool) -> list[Fit]:
        points, all_units = [], []
        for k in groups[number]:
            problem, units = build_problem(task(k), options, pool)
            points.append(starting_point(problem, units, starts[k] if starts else None))
            all_units.append(units)
        fits = list(map(finish, solve_together(points, options), all_units, strict=True))
        for fit in fits:
            advance(fit.error)
        return fits

    with progress_bar(options.verbose, "fit", count) as advance:
        return [fit for fits in run_jobs(job, len(groups), n_threads) for fit in fits]


def offset_columns(task: Task, count: int) -> Sequence[Any]:
    """Split the task's offset into a vector, or None, for each of `count` outputs."""
    offset = task.offset
    if offset is None:
        return [None] * count
    if not (task.A.on_cluster and is_dask(offset)):
        return list(check_offset(offset, task.A.shape[0], count).T)
    table = offset[:, None] if offset.ndim == 1 else offset
    if table.shape[1:] != (count,):
        raise ValueError(f"offset has shape {offset.shape}, where {count} columns are needed.")
    return [table[:, k] for k in range(count)]


def solve_classes(
    task: Task, present: Array, scheme: str, options: Options, starts: Starts, sparse: bool = False
) -> list[Fit]:
    """Fit the classes that are present. The task's `y` holds places among all the classes."""
    offsets = offset_columns(task, 1 if scheme == "binary" else len(present))
    classes = present.nonzero()[0]
    if len(classes) == 1:
        return []
    if scheme in ("binary", "multinomial"):
        return solve_each(
            task.A, 1, lambda _: without_absent(task, present), options, starts, sparse
        )

    def against_rest(k: int) -> Task:
        return task._replace(y=task.y == classes[k], offset=offsets[classes[k]])

    if scheme == "ovr":
        return solve_each(task.A, len(classes), against_rest, options, starts, sparse)

    A, codes, weights = task.A, task.y, task.sample_weight
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    pairs = classes[np.transpose(np.triu_indices(len(classes), 1))]
    table = None if task.offset is None else np.column_stack(offsets)

    def against_one(k: int) -> Task:
        first, second = pairs[k]
        rows = np.concatenate([members[first], members[second]])
        return task._replace(
            A=PreparedRows(A, rows),
            y=codes[rows] == second,
            sample_weight=None if weights is None else weights[rows],
            offset=None if table is None else pair_offsets(table, rows, first, second),
        )

    return solve_each(A, len(pairs), against_one, options, starts, sparse)


def pair_offsets(offsets: Array, rows: Array | slice, firsts: Any, seconds: Any) -> Array:
    """Return the offsets of one-vs-one scores, which favour the second class of each pair."""
    return offsets[rows, seconds] - offsets[rows, firsts]


def without_absent(task: Task, present: Array) -> Task:
    """Return a softmax task as it would be without the rows of its absent classes."""
    if present.all():
        return task
    classes = np.flatnonzero(present).tolist()
    task = task._replace(y=np.take(renumber(present), task.y))
    if len(classes) == 2:
        task = task._replace(loss="logistic")
    if task.offset is None:
        return task
    offsets = offset_columns(task, len(present))
    if len(classes) == 2:
        return task._replace(offset=offsets[classes[1]] - offsets[classes[0]])
    return task._replace(offset=np.stack([offsets[k] for k in classes], axis=1))


def renumber(present: Array) -> Array:
    """Return each class's place among those that are present, or 0 for one that is not."""
    return np.where(present, np.cumsum(present) - 1, 0)


def fitted_outputs(present: Array, scheme: str) -> tuple[Array, Array]:
    """Return which outputs `solve_classes` fits, and the intercepts that the others keep."""
    if scheme in ("binary", "ovo"):
        pairs = np.triu_indices(len(present), 1) if scheme == "ovo" else ([0], [1])
        firsts, seconds = present[np.array(pairs)]
        return firsts & seconds, CERTAIN * (seconds.astype(float) - firsts)
    fitted, count = present.copy(), present.sum()
    if count == 1 or (count == 2 and scheme == "multinomial"):
        fitted[present.argmax()] = False  # The first class is the baseline, with a score of 0.
    return fitted, np.where(present, 0.0, ABSENT)


def spread_rows(coef: Any, fitted: Array, n_features: int, sparse: bool) -> Any:
    """Return the rows of `coef` at the places that `fitted` marks, with zeros between them."""
    if not sparse:
        table = np.zeros((len(fitted), n_features), order="F")
        table[fitted] = coef.reshape(-1, n_features)
        return table
    places = sp.eye_array(len(fitted), format="csr")[:, fitted]
    table = sp.csr_matrix(places @ sp.csr_array(coef.reshape(-1, n_features)))
    return table.sorted_indices()
