"""Runs independent fits side by side on threads, and stops them all when one fails."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from fastlr.matrix.layouts import Layout, n_entries, n_rows
from fastlr.runtime import costs
from fastlr.runtime.threads import Pool, open_pool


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


class Workers:
    """Threads that run round after round of jobs. Job k has the same pool in each round."""

    def __init__(self, threads: Pool, pools: list[Pool]) -> None:
        self._threads, self._cancelled = threads, threading.Event()
        self.size = threads.size
        self._pools = [JobPool(pool, self._cancelled) for pool in pools]

    def run[Result](self, job: Callable[[int, JobPool], Result], count: int) -> list[Result]:
        """Return `job(k, pool)` for each k. An error in one job, or Ctrl-C, cancels the others."""
        waiting, results = iter(range(count)), {}

        def work(_: int) -> None:
            try:
                with suppress(CancelledError):
                    for k in waiting:
                        pool = self._pools[k % len(self._pools)]
                        pool.raise_if_cancelled()
                        results[k] = job(k, pool)
            except BaseException:
                self._cancelled.set()
                raise

        try:
            self._threads.map(work, range(self.size))
        except BaseException:
            self._cancelled.set()  # Ctrl-C may also come while this thread waits for the others.
            raise
        return [results[k] for k in range(count)]


@contextmanager
def open_workers(count: int, n_threads: int) -> Iterator[Workers]:
    """Share the threads among `count` jobs. A job gets several only if there are enough for all."""
    n_workers = min(n_threads, count)
    with ExitStack() as stack:
        pools = [stack.enter_context(open_pool(n_threads // n_workers)) for _ in range(n_workers)]
        yield Workers(stack.enter_context(open_pool(n_workers)), pools)


def run_jobs[Result](
    job: Callable[[int, JobPool], Result], count: int, n_threads: int
) -> list[Result]:
    """Run a single round of jobs."""
    with open_workers(count, n_threads) as workers:
        return workers.run(job, count)


def pass_cost(X: Layout) -> float:
    return costs.pass_cost(n_entries(X), n_rows(X), 0) - costs.CALL
