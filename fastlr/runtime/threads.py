"""The threads that belong to one call, and the limit on BLAS's own threads while it runs."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cache
from queue import SimpleQueue
from typing import Any

import numba
import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the search for BLAS libraries)
from threadpoolctl import ThreadpoolController
lazy import joblib

type Limits = list[tuple[Any, int]]  # BLAS libraries, each with a number of threads

# Waking a thread costs about as much as a pass over this many entries.
ENTRIES_PER_THREAD = 150_000

_lock = threading.RLock()
_open_pools: set[object] = set()  # on any thread
_shared_limits: Limits = []  # These are restored when the last pool closes.


def thread_count(n_jobs: int | None, entries: float) -> int:
    """Return how many threads pay on a job whose passes touch this many entries."""
    useful = entries // ENTRIES_PER_THREAD
    if useful < 2:
        return 1  # Counting the cores reads files, which would slow a tiny fit by half.
    if n_jobs is None:
        n_jobs = -1
    allowed = n_jobs if n_jobs > 0 else available_cores() + 1 + n_jobs
    return int(max(1, min(allowed, useful)))


def available_cores() -> int:
    """Return how many cores the calling thread may use now."""
    if "NUMBA_NUM_THREADS" in os.environ:  # joblib sets it in its workers.
        return int(numba.config.NUMBA_NUM_THREADS)
    cores = int(joblib.cpu_count())  # It follows the CPU affinity and a container's quota.
    if "distributed" in sys.modules:
        with suppress(ValueError):  # This thread is not running a task of Dask's.
            cores = min(cores, sys.modules["distributed"].get_worker().state.nthreads)
    return cores


class Pool:
    """Runs one share of a job on the calling thread, and the others beside it."""

    def __init__(self, size: int = 1, queue: SimpleQueue[Any] | None = None) -> None:
        self.size = size
        self._queue = queue

    def map[Item, Result](
        self, function: Callable[[Item], Result], shares: Sequence[Item]
    ) -> list[Result]:
        if self._queue is None or len(shares) < 2:
            return [function(share) for share in shares]
        others: list[tuple[Item, Future[Result]]] = [(share, Future()) for share in shares[1:]]
        for share, future in others:
            self._queue.put((future, function, share))
        results = [function(shares[0])]
        # On a busy machine a thread may not have started yet. Its share is then done here.
        for share, future in others:
            results.append(function(share) if future.cancel() else future.result())
        return results


@contextmanager
def open_pool(size: int) -> Iterator[Pool]:
    """Prepare for numerical work on `size` threads in all, none of which outlives the block.

    Overflow in a trial step is routine and is handled where it happens, so NumPy stays silent.
    BLAS is held to one thread: its idle ones spin on the pool's cores, and their number would
    change the bits. Where its limit is the process's, the last call to leave restores it.
    """
    shared, per_thread = _blas()
    token = object()
    own_limits = _limit(per_thread)
    try:
        with _lock:
            _open_pools.add(token)
            _shared_limits.extend(_limit(shared))
        with np.errstate(all="ignore"):
            if size == 1:
                yield Pool()
            else:
                with _workers(size - 1) as queue:
                    yield Pool(size, queue)
    finally:
        _restore(own_limits)
        with _lock:
            _open_pools.discard(token)
            if not _open_pools:
                _restore(_shared_limits)


@contextmanager
def _workers(count: int) -> Iterator[SimpleQueue[Any]]:
    """Yield a queue that `count` threads serve.

    `ThreadPoolExecutor` would do, but it refuses all work once the main thread has ended.
    """
    queue: SimpleQueue[Any] = SimpleQueue()
    workers = []
    try:
        # Python may refuse a thread as it shuts down. The caller then does that thread's shares.
        with suppress(RuntimeError):
            for k in range(count):
                worker = threading.Thread(target=_serve, args=[queue], name=f"fastlr_{k}")
                worker.start()
                workers.append(worker)
        yield queue
    finally:
        for _ in range(count):
            queue.put(None)
        for worker in workers:
            worker.join()


def _serve(queue: SimpleQueue[Any]) -> None:
    np.seterr(all="ignore")
    _limit(_blas()[1])
    while job := queue.get():
        _run(*job)
        del job  # An idle thread must not keep the last share's arrays alive.


def _run[Result, Item](
    future: Future[Result], function: Callable[[Item], Result], share: Item
) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function(share))
        except BaseException as error:
            future.set_exception(error)


@cache
def _blas() -> tuple[list[Any], list[Any]]:
    """Return the BLAS libraries with one limit for the process, and those with one per thread.

    Apple's Accelerate is in neither list, since threadpoolctl cannot limit it.
    """
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    shared = [each for each in libraries if getattr(each, "threading_layer", "") == "pthreads"]
    return shared, [each for each in libraries if each not in shared]


def _limit(libraries: list[Any]) -> Limits:
    """Hold the libraries to one thread, and return the limits that this replaced."""
    replaced = [(each, count) for each in libraries if (count := each.get_num_threads() or 1) > 1]
    for library, _ in replaced:
        _set_limit(library, 1)
    return replaced


def _restore(limits: Limits) -> None:
    while limits:
        library, count = limits.pop()
        if library.get_num_threads() == 1:  # Otherwise the caller has set another limit since.
            _set_limit(library, count)


def _set_limit(library: Any, count: int) -> None:
    library.set_num_threads(count)
    if hasattr(library, "clear_controlling_thread"):
        library.clear_controlling_thread()  # Otherwise no other thread could set a limit.


def _forget_other_threads() -> None:
    _open_pools.clear()
    _restore(_shared_limits)
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_forget_other_threads
    )
