"""Race fastlr's defaults against the fastest other library. Needs the `peers` extra.

python -m bench.race            # every case
python -m bench.race '*-l1=*'   # some of them
"""

import sys
from contextlib import closing
from functools import partial
from statistics import geometric_mean

from bench import report
from bench.contenders import fit_fastlr, set_up
from bench.judge import ACCURACY, Case
from bench.peers import ABSENT, peers_for
from bench.timing import Worker, best_time

CASES = [
    Case("imdb", l2=0.1, intercept=False),
    Case("imdb", l1=1),
    Case("imdb", l1=0.125, l2=0.125),
    Case("imdb", "squared", l1=1),
    Case("imdb-counts", l2=1),
    Case("flights", l2=1),
    Case("flights", l1=10, intercept=False),
    Case("flights", "squared", l2=10),
    Case("clicks", l1=1),
    Case("census", l1=1, intercept=False),
    Case("dense", l2=1),
    Case("dense", "softmax", l2=1),
    Case("text", "softmax", l2=0.1, intercept=False),
    Case("text", "softmax", l1=1, intercept=False),
]


def time_fastlr(X, y, judge, n_jobs):
    fit = partial(fit_fastlr, judge.case, X, y, n_jobs=n_jobs)
    fit()  # compiles
    timing, solution = best_time(fit)
    assert judge.error(*solution) <= ACCURACY, f"fastlr missed the optimum of {judge.case}"
    return timing


def fastest_peer(X, y, judge, cap):
    """Return the winner's name and Timing; a lower bound for them all if none got there."""
    timings = {}
    for name, contender in peers_for(judge.case, X).items():
        with closing(Worker()) as worker:  # a process each, so that its idle threads die with it
            timing = timings[name] = worker.time(contender, X, y, judge, cap)
        print(f"{judge.case}: {name} {timing}", file=sys.stderr, flush=True)
        if timing.reached:
            cap = min(cap, 2 * timing.seconds + 0.1)
    return min(timings.items(), key=lambda item: (not item[1].reached, item[1].seconds))


def main():
    parser = report.command_line(__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of cases")
    parser.set_defaults(cap=20.0)
    args = parser.parse_args()
    rows, ratios = [], []
    for case in report.matching(CASES, args.patterns):
        X, y, judge = set_up(case, args.scale)
        ours, single = time_fastlr(X, y, judge, None), time_fastlr(X, y, judge, 1)
        peer, theirs = fastest_peer(X, y, judge, args.cap)
        rows.append([case, ours, single, peer, theirs, report.speed_up(ours, theirs)])
        ratios.append(theirs.seconds / ours.seconds)
    header = ["Case", "fastlr", "One thread", "Fastest peer", "Peer's time", "Speed-up"]
    print(report.table(header, rows), report.LEGEND, sep="\n")
    print(f"Geometric mean {geometric_mean(ratios):.1f}x, worst {min(ratios):.1f}x.")
    if ABSENT:
        print(f"Not installed, and so not raced: {', '.join(ABSENT)}.")


if __name__ == "__main__":
    main()
