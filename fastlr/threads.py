"""Threads that belong to one call, and the truce with BLAS's own."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import numba
import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the search for BLAS libraries)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# Waking a thread costs about as much as a pass over this many entries.
ENTRIES_PER_THREAD = 150_000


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
        return [function(shares[0]), *(other.result() for other in others)]


@contextmanager
def open_pool(size: int) -> Iterator[Pool]:
    """Set the stage for numerical work: `size` threads in all, none of which outlives it.

    Overflow in a trial step is routine and is handled where it happens, so NumPy stays silent.
    """
    with _single_blas, np.errstate(all="ignore"):
        if size == 1:
            yield Pool()
            return
        with ThreadPoolExecutor(size - 1, "fastlr", np.seterr, ("ignore",)) as executor:
            yield Pool(size, executor)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _SingleBlas:
    """Holds BLAS to one thread while any fit runs: its idle threads spin on the pool's cores.

    The setting is global, so the first fit to arrive makes it and the last to leave restores it.
    """

    def __init__(self) -> None:
        self._restore = ExitStack()
        self.reset()

    def reset(self) -> None:
        self._restore.close()
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._restore.enter_context(_blas().limit(limits=1))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users = max(self._users - 1, 0)
            if not self._users:
                self._restore.close()


_single_blas = _SingleBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_single_blas.reset)  # the other threads' fits are gone
