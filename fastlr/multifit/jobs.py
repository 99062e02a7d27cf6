"""Runs independent fits side by side on threads, and stops them all when one fails."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, TypeVar

from fastlr.matrix.layouts import Layout, n_entries, n_rows
from fastlr.runtime import costs
from fastlr.runtime.threads import Pool, open_pool

Result = TypeVar("Result")


class JobPool(Pool):
    """One job's share of the threads. Once the jobs are cancelled, its next pass over X raises."""

    def __init__(self, pool: Pool, cancelled: threading.Event) -> None:
        super().__init__(pool.size)
        self._pool, self._cancelled = pool, cancelled

    def raise_if_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise CancelledError

    def map(self, function: Callable[[Any], Any], shares: Sequence[Any]) -> list[Any]:
        self.raise_if_cancelled()
        return self._pool.map(function, shares)


def run_jobs(job: Callable[[int, JobPool], Result], count: int, n_threads: int) -> list[Result]:
    """Return `job(k, pool)` for each k. An error in one job, or Ctrl-C, cancels the others."""
    n_workers = min(n_threads, count)
    waiting, results, cancelled = iter(range(count)), {}, threading.Event()

    def work(_: int) -> None:
        try:
            with suppress(CancelledError), open_pool(n_threads // n_workers) as threads:
                pool = JobPool(threads, cancelled)
                for k in waiting:
                    pool.raise_if_cancelled()
                    results[k] = job(k, pool)
        except BaseException:
            cancelled.set()
            raise

    with open_pool(n_workers) as workers:
        try:
            workers.map(work, range(n_workers))
        finally:
            cancelled.set()  # Ctrl-C may also come while this thread waits for the others.
    return [results[k] for k in range(count)]


def pass_cost(X: Layout) -> float:
    return costs.pass_cost(n_entries(X), n_rows(X), 0) - costs.CALL
