"""How the sweep measures a call and its peer, with as few runs as a fair figure needs."""

import time
import tracemalloc
from functools import cache, partial
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from bench.judge import ACCURACY
from bench.timing import SPIN_DOWN, Timing, search_tolerance, stopwatch

PATIENCE = 4  # a peer is stopped at this many times fastlr's time,
GRACE = 0.25  # and this many seconds, since its first run in a new process is slow
SLOW, QUICK = 0.15, 0.02  # seconds to spend on the first five runs of a call, and on more
VERY_SLOW = 2.0  # seconds beyond which a peer runs once, and its memory goes unmeasured


class Cost(NamedTuple):
    timing: Timing
    peak: float | None = None  # bytes
    result: Any = None


def cost(function, compiles=True):
    """Take the best of several runs, of which the second is traced."""
    first, result = stopwatch(function)
    if first > VERY_SLOW and not compiles:
        return Cost(Timing(first), None, result)
    tracemalloc.start()
    times = [stopwatch(function)[0]]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    spent = first if first < 1.5 * times[0] else 0.0  # or only the traced run was warm
    while spent < (SLOW if len(times) < 5 else QUICK):
        times.append(stopwatch(function)[0])
        spent += times[-1]
    return Cost(Timing(min(first, *times)), peak, result)


@cache
def _controller():
    return ThreadpoolController()


class Trial:
    """One call on one source of data, in one form after another.

    The peer's tolerance and number of threads are chosen on the first form, and kept.
    """

    def __init__(self, source, worker, cap):
        self.source, self.cap, self._worker = source, cap, worker
        self.form = None  # returns a fresh X, since scikit-learn may sort the one that it is given
        self._found = self._threaded = None

    def search(self, peer, X, y, judge, cap):
        if self._found is None:
            attempt = partial(self._worker.attempt, peer, self.form(X), y, judge, cap)
            self._found = search_tolerance(attempt, cap)
        return self._found

    def fit_peer(self, peer, X, y, judge, our_cost):
        cap = min(self.cap, PATIENCE * our_cost.timing.seconds + GRACE)
        searched = self._found is not None
        seconds, reached, tol = self.search(peer, X, y, judge, cap)
        if reached:
            timing, peak, result = self.call_peer(partial(peer, judge.case, self.form(X), y, tol))
            return Cost(timing._replace(reached=judge.error(*result) <= ACCURACY), peak)
        if searched:
            seconds, error = self._worker.attempt(peer, self.form(X), y, judge, cap, tol)
            reached = error <= ACCURACY
        return Cost(Timing(seconds, reached))

    def call_peer(self, function):
        """Give the peer the better of one BLAS and OpenMP thread and all of them."""
        with _controller().limit(limits=None if self._threaded else 1):
            best = cost(function, compiles=False)
        if self._threaded is None:
            quick = best.timing.seconds < SLOW
            threaded = cost(function).timing if quick else Timing(stopwatch(function)[0])
            self._threaded = threaded.seconds < 0.9 * best.timing.seconds  # by more than noise
            best = best._replace(timing=min(best.timing, threaded))
        elif not self._threaded:
            return best
        time.sleep(SPIN_DOWN)
        return best
