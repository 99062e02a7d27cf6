"""Timing at equal accuracy: the search for a peer's tolerance, in a process that can be stopped."""

import math
import multiprocessing
import sys
import time
import warnings
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import psutil
from threadpoolctl import threadpool_limits

from bench.judge import ACCURACY

TIGHTEST = 28  # tolerances run from 1 to 1e-14 in half decades
SPIN_DOWN = 0.2  # seconds for idle BLAS and OpenMP threads to give up their cores
# A fork server replaces a stopped worker at once, where a new interpreter takes seconds.
START_METHOD = "spawn" if sys.platform == "win32" else "forkserver"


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


def search_tolerance(attempt, cap):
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
        rung = min(tight, TIGHTEST)
        return Timing(tried[rung][0], False, 10 ** (-rung / 2))
    seconds, rung = min(counted)
    return Timing(seconds, True, 10 ** (-rung / 2))


def loosest_tolerance(attempt, cap):
    """Do as `search_tolerance`, and take the best of several runs at the tolerance it finds."""
    first, reached, tol = search_tolerance(attempt, cap)
    repeats = [attempt(tol) for _ in range(rounds_for(first) - 1 if reached else 0)]
    return Timing(min([first, *(s for s, error in repeats if error <= ACCURACY)]), reached, tol)


def _serve(pipe):
    while True:
        threads, *call = pipe.recv()
        with threadpool_limits(threads):
            pipe.send("started")
            pipe.send(stopwatch(*call))


class Worker:
    """A process that fits one contender at a time. Closing it ends the contender's threads too.

    A contender can start processes of its own only if the worker is not a `daemon`.
    """

    def __init__(self, rehearse=True, daemon=True):
        self._rehearse, self._daemon = rehearse, daemon
        self._process = self._pipe = None

    def close(self):
        if self._process is not None:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(self._process.pid).children():
                    child.terminate()  # joblib's tracker survives this, and removes its files
            self._process.kill()
            self._process.join()
            self._process = None

    def run(self, cap, threads, *call):
        """Return the seconds and the result of a call, or None if it had to be stopped."""
        if self._process is None:
            context = multiprocessing.get_context(START_METHOD)
            self._pipe, far_end = context.Pipe()
            self._process = context.Process(target=_serve, args=[far_end], daemon=self._daemon)
            self._process.start()
            far_end.close()
        self._pipe.send((threads, *call))
        self._pipe.recv()
        return self._pipe.recv() if self._pipe.poll(cap) else self.close()

    def attempt(self, contender, X, y, judge, cap, tol, threads=1):
        """Return the seconds and the error of one fit; `(cap, inf)` if it had to be stopped.

        `threads` limits BLAS and OpenMP, unless the contender asks for threads itself.
        """
        if self._process is None and self._rehearse:
            # To compile. The weaker L1 leaves some work to do on so few rows.
            easy = judge.case._replace(l1=judge.case.l1 / 10)
            self.run(None, None, contender, easy, X[:500], y[:500], 0.1)
        if (outcome := self.run(cap, threads, contender, judge.case, X, y, tol)) is None:
            return cap, math.inf
        seconds, solution = outcome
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
