"""Timing at equal accuracy: the search for a peer's tolerance, in a process that can be stopped."""

import math
import multiprocessing
import time
import warnings
from functools import partial
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from bench.judge import ACCURACY

TIGHTEST = 28  # tolerances run from 1 to 1e-14 in half decades
SPIN_DOWN = 0.2  # seconds for idle BLAS and OpenMP threads to give up their cores


class Timing(NamedTuple):
    """If the fit never `reached` the accuracy, `seconds` is a lower bound on what it needs."""

    seconds: float
    reached: bool = True
    tol: float | None = None

    def __str__(self):
        return f"{self.mark}{self.seconds:.3g} s"

    @property
    def mark(self):
        return "" if self.reached else ">"


def stopwatch(function, *args):
    """Return the seconds that a call takes, and its result."""
    with warnings.catch_warnings(action="ignore"):  # the judge decides who has converged
        start = time.perf_counter()
        result = function(*args)
        return time.perf_counter() - start, result


def rounds_for(seconds):
    """Return how many runs to take the best of. The rule is the same for every contender."""
    return math.ceil(max(min(5, 1 / seconds), min(500, 0.05 / seconds)))


def best_time(function, *args):
    """Return the Timing of a call that has no tolerance to choose, and its result."""
    first, result = stopwatch(function, *args)
    others = [stopwatch(function, *args)[0] for _ in range(rounds_for(first) - 1)]
    return Timing(min([first, *others])), result


def loosest_tolerance(attempt, cap):
    """Return the Timing at the loosest tolerance whose fit counts, or that `cap` seconds ran out.

    `attempt(tol)` returns the seconds and the relative error: infinite if it was cut short.
    """
    tried = {}
    loose, tight, rung = -1, TIGHTEST + 1, 0  # `loose` misses; `tight` counts, or is too slow
    while tight - loose > 1:
        seconds, error = tried[rung] = attempt(10 ** (-rung / 2))
        if error <= ACCURACY or seconds >= cap:
            tight = rung
        else:
            loose = rung
        if tight <= TIGHTEST:
            rung = (loose + tight + 1) // 2
        else:  # the error falls about as the square of the tolerance: a decade a rung
            rung = min(TIGHTEST, rung + max(1, int(min(3, math.log10(error / ACCURACY)))))
    counted = [(seconds, rung) for rung, (seconds, error) in tried.items() if error <= ACCURACY]
    if not counted:
        return Timing(tried[min(tight, TIGHTEST)][0], reached=False)
    first, rung = min(counted)
    tol = 10 ** (-rung / 2)
    repeats = [attempt(tol) for _ in range(rounds_for(first) - 1)]
    return Timing(min([first, *(s for s, error in repeats if error <= ACCURACY)]), tol=tol)


def _limited_stopwatch(threads, *call):
    with threadpool_limits(threads):
        return stopwatch(*call)


class Worker:
    """A process that fits one contender at a time. Closing it ends the contender's threads too."""

    def __init__(self):
        self._pool = None

    def close(self):
        if self._pool is not None:
            self._pool.terminate()
            self._pool = None

    def attempt(self, contender, X, y, judge, cap, tol, threads=1):
        """Return the seconds and the error of one fit; `(cap, inf)` if it had to be stopped.

        `threads` limits BLAS and OpenMP, unless the contender asks for threads itself.
        """
        if self._pool is None:
            self._pool = multiprocessing.get_context("spawn").Pool(1)
            # Imports and compiles. The weaker L1 leaves some work to do on so few rows.
            rehearsal = contender, judge.case._replace(l1=judge.case.l1 / 10), X[:500], y[:500], 0.1
            self._pool.apply_async(stopwatch, rehearsal).get(300)
        job = self._pool.apply_async(
            _limited_stopwatch, (threads, contender, judge.case, X, y, tol)
        )
        try:
            seconds, solution = job.get(cap + 0.5)  # sending the data takes a moment
        except multiprocessing.TimeoutError:
            self.close()
            return cap, math.inf
        return seconds, judge.error(*solution)

    def time(self, contender, X, y, judge, cap):
        """Return the contender's Timing at its loosest tolerance that counts.

        The threads of BLAS and OpenMP can fight and slow a fit many times over, so the peer gets
        the better of one thread and all of them.
        """
        attempt = partial(self.attempt, contender, X, y, judge, cap)
        timing = loosest_tolerance(attempt, cap)
        for _ in range(min(3, rounds_for(timing.seconds)) if timing.reached else 0):
            seconds, error = attempt(timing.tol, threads=None)
            if error <= ACCURACY and seconds < timing.seconds:
                timing = timing._replace(seconds=seconds)
            elif seconds > 0.1:  # long enough that starting the threads is not what slowed it
                break
        time.sleep(SPIN_DOWN)
        return timing
