"""How a fit of large clicks grows: time with the rows and the threads, and memory beside X.

Memory is the peak that Python and NumPy allocate during the larger fit, on two threads. The serial
share is the part of that fit's work which is not handed to the threads.
"""

from functools import partial
from unittest.mock import patch

from bench import report
from bench.contenders import fit_fastlr
from bench.data import LARGE_ROWS, load
from bench.judge import Case
from bench.timing import stopwatch
from bench.trials import cost
from fastlr.runtime.threads import Pool

ROWS = 300_000, 3_000_000
CASES = [Case("large-clicks", l1=1), Case("large-clicks", l2=1)]


def serial_share(fit):
    """Run a fit's shares one after another, to see how much of its time they take."""
    shared = []

    def in_turn(pool, function, shares):
        seconds, results = stopwatch(list, map(function, shares))
        shared.append(seconds * (min(len(shares), pool.size) > 1))
        return results

    with patch.object(Pool, "map", in_turn):
        total, _ = stopwatch(fit)
    return 1 - sum(shared) / total


def measure(case, few, many):
    def fit(n_rows, n_jobs):
        X, y = load(case.data, case.loss, n_rows / LARGE_ROWS)
        timing, peak, _ = cost(partial(fit_fastlr, case, X, y, n_jobs=n_jobs))
        return timing, peak / (X.data.nbytes + X.indices.nbytes + X.indptr.nbytes)

    (small, _), (large, memory), (single, _) = fit(few, 2), fit(many, 2), fit(many, 1)
    growth, gain = report.speed_up(small, large), report.speed_up(large, single)
    X, y = load(case.data, case.loss, many / LARGE_ROWS)
    serial = serial_share(partial(fit_fastlr, case, X, y, n_jobs=2))
    return case, small, large, growth, single, large, gain, f"{serial:.0%}", f"{memory:.2f}x"


def main():
    scale = report.command_line(__doc__, ["--scale"]).parse_args().scale
    few, many = (round(n_rows * scale) for n_rows in ROWS)
    header = ["Case", f"{few:,} rows", f"{many:,} rows", "Growth"]
    header += ["One thread", "Two threads", "Speed-up", "Serial share", "Peak beyond X"]
    print(report.table(header, [measure(case, few, many) for case in CASES]))


if __name__ == "__main__":
    main()
