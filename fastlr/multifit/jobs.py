"""Runs independent fits side by side on threads, and stops them all when one fails."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, TypeVar

from fastlr.matrix.layouts import Layout, n_entries, n_rows
from fastlr.runtime.threads import Pool, open_pool, thread_count
from fastlr.validation.values import check_n_jobs

Result = TypeVar("Result")

ROW_COST = 10  # entries that could be read in the time it takes to evaluate the loss


def run_jobs(
    job: Callable[[int, int, Callable[..., None]], Result],
    count: int,
    n_jobs: int | None,
    entries: float,
) -> list[Result]:
    """Return `job(k, n_threads, checkpoint)` for each k, where a job passes over `entries`.

    A job may use `n_threads` threads. It must call `checkpoint` often, which raises once another
    job has failed or the caller has pressed Ctrl-C.
    """
    n_threads = thread_count(check_n_jobs(n_jobs), entries)
    n_workers = min(n_threads, count)
    waiting, results, cancelled = iter(range(count)), {}, threading.Event()

    def checkpoint(*_: Any) -> None:
        if cancelled.is_set():
            raise CancelledError

    def work(_: int) -> None:
        try:
            with suppress(CancelledError):
                for k in waiting:
                    checkpoint()
                    results[k] = job(k, n_threads // n_workers, checkpoint)
        except BaseException:
            cancelled.set()
            raise

    with open_pool(n_workers) as pool:
        try:
            pool.map(work, range(n_workers))
        finally:
            cancelled.set()  # Ctrl-C may also come while this thread waits for the others
    return [results[k] for k in range(count)]


class _Interruptible(Pool):
    def __init__(self, pool: Pool, checkpoint: Callable[[], None]) -> None:
        super().__init__(pool.size)
        self._pool, self._checkpoint = pool, checkpoint

    def map(self, function: Callable[[Any], Any], shares: Sequence[Any]) -> list[Any]:
        self._checkpoint()
        return self._pool.map(function, shares)


def side_by_side(
    job: Callable[[int, Pool], Result], count: int, X: Layout, n_jobs: int | None
) -> list[Result]:
    """Return `job(k, pool)` for each k, from as many threads as pay.

    Ctrl-C stops a job at its next pass over X, since one iteration can take many seconds.
    """

    def run_one(k: int, n_threads: int, checkpoint: Callable[[], None]) -> Result:
        with open_pool(n_threads) as pool:
            return job(k, _Interruptible(pool, checkpoint))

    return run_jobs(run_one, count, n_jobs, pass_cost(X))


def pass_cost(X: Layout) -> int:
    return n_entries(X) + ROW_COST * n_rows(X)
