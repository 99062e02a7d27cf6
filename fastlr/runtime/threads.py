"""Threads that belong to one call, and the truce with BLAS's own."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the search for BLAS libraries)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")
Limits: TypeAlias = list[tuple[Any, int]]  # BLAS libraries, each with a number of threads

# Waking a thread costs about as much as a pass over this many entries.
ENTRIES_PER_THREAD = 150_000

_lock = threading.RLock()
_visits: set[object] = set()  # the pools that are open, on any thread
_shared_limits: Limits = []  # to restore when there are none


def thread_count(n_jobs: int | None, entries: float) -> int:
    """Return how many threads pay on a job whose passes touch this many entries."""
    # Numba's setting follows the CPU affinity, NUMBA_NUM_THREADS and so joblib's workers.
    cores = numba.config.NUMBA_NUM_THREADS
    allowed = cores if n_jobs is None else n_jobs if n_jobs > 0 else cores + 1 + n_jobs
    return int(max(1, min(allowed, entries // ENTRIES_PER_THREAD)))


class Pool:
    """Runs one share of a job on the calling thread, and the others beside it."""

    def __init__(self, size: int = 1, executor: ThreadPoolExecutor | None = None) -> None:
        self.size = size
        self._executor = executor

    def map(self, function: Callable[[Item], Result], shares: Sequence[Item]) -> list[Result]:
        if self._executor is None or len(shares) < 2:
            return [function(share) for share in shares]
        others = [self._executor.submit(function, share) for share in shares[1:]]
        results = [function(shares[0])]
        # On a busy machine a thread may not have started yet; then its share is done here.
        for share, other in zip(shares[1:], others, strict=True):
            results.append(function(share) if other.cancel() else other.result())
        return results


@contextmanager
def open_pool(size: int) -> Iterator[Pool]:
    """Set the stage for numerical work: `size` threads in all, none of which outlives it.

    Overflow in a trial step is routine and is handled where it happens, so NumPy stays silent.
    BLAS is held to one thread: its idle ones spin on the pool's cores, and their number would
    change the bits. Where its limit is the process's, the last call to leave restores it.
    """
    shared, per_thread = _blas()
    visit, own = object(), _limit(per_thread)
    try:
        with _lock:
            _visits.add(visit)
            _shared_limits.extend(_limit(shared))
        with np.errstate(all="ignore"):
            if size == 1:
                yield Pool()
            else:
                with ThreadPoolExecutor(size - 1, "fastlr", _start_worker) as executor:
                    yield Pool(size, executor)
    finally:
        _restore(own)
        with _lock:
            _visits.discard(visit)
            if not _visits:
                _restore(_shared_limits)


def _start_worker() -> None:
    np.seterr(all="ignore")
    _limit(_blas()[1])


@cache
def _blas() -> tuple[list[Any], list[Any]]:
    """Return the BLAS libraries with one limit for the process, and those with one per thread."""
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
        if library.get_num_threads() == 1:  # or the caller has chosen another limit since
            _set_limit(library, count)


def _set_limit(library: Any, count: int) -> None:
    library.set_num_threads(count)
    if hasattr(library, "clear_controlling_thread"):
        library.clear_controlling_thread()  # or OpenBLAS would ignore every other thread


def _forget_other_threads() -> None:
    _visits.clear()
    _restore(_shared_limits)
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_forget_other_threads
    )
