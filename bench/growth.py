"""How a fit of large clicks grows: time with the rows and the threads, and memory beside X.

Memory is the peak that Python and NumPy allocate during the larger fit, on two threads.
"""

from functools import partial

from bench import report
from bench.contenders import fit_fastlr
from bench.data import LARGE_ROWS, load
from bench.judge import Case
from bench.trials import cost

ROWS = 300_000, 3_000_000
CASES = [Case("large-clicks", l1=1), Case("large-clicks", l2=1)]


def measure(case, few, many):
    def fit(n_rows, n_jobs):
        X, y = load(case.data, case.loss, n_rows / LARGE_ROWS)
        timing, peak, _ = cost(partial(fit_fastlr, case, X, y, n_jobs=n_jobs))
        return timing, peak / (X.data.nbytes + X.indices.nbytes + X.indptr.nbytes)

    (small, _), (large, memory), (single, _) = fit(few, 2), fit(many, 2), fit(many, 1)
    growth, gain = report.speed_up(small, large), report.speed_up(large, single)
    return case, small, large, growth, single, large, gain, f"{memory:.2f}x"


def main():
    scale = report.command_line(__doc__, ["--scale"]).parse_args().scale
    few, many = (round(n_rows * scale) for n_rows in ROWS)
    header = ["Case", f"{few:,} rows", f"{many:,} rows", "Growth"]
    header += ["One thread", "Two threads", "Speed-up", "Peak beyond X"]
    print(report.table(header, [measure(case, few, many) for case in CASES]))


if __name__ == "__main__":
    main()
