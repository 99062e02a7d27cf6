"""Time every entry point, on every size and form of input, beside scikit-learn. Worst ratio first.

    python -m bench.sweep 'predict*' solve --sizes tiny medium --forms 'csr*' pandas

Memory is the peak that Python and NumPy allocate during a call. It leaves out other processes and
the buffers of C libraries, such as liblinear's copy of X.
"""

import sys
import time
import tracemalloc
import warnings
from contextlib import closing
from itertools import product

from threadpoolctl import threadpool_limits

from bench import report
from bench.doors import DOORS, Trial
from bench.inputs import FORMS, SIZES, SPARSE_FORMS, Source
from bench.timing import SPIN_DOWN, Worker, best_time


def peak_memory(function):
    tracemalloc.start()
    try:
        function()
        return f"{tracemalloc.get_traced_memory()[1] / 1e6:.2f} MB"
    finally:
        tracemalloc.stop()


def warm_time(function):
    function()
    return best_time(function)[0]


def peer_time(function):
    """Give the peer the better of one BLAS and OpenMP thread and all of them, as a Worker does."""
    with threadpool_limits(1):
        single = warm_time(function)
    timing = min(single, warm_time(function))
    time.sleep(SPIN_DOWN)
    return timing


def measure(door, trial):
    """Return the speed-up and the table's cells. A wrong or unconverged fit scores zero."""
    try:
        match = door(trial)
    except AssertionError as failure:
        return 0.0, [f"FAILED: {failure}", *[""] * 4]
    ours, theirs = warm_time(match.ours), match.timing or peer_time(match.theirs)
    with threadpool_limits(1):
        memory = peak_memory(match.ours), peak_memory(match.theirs) if theirs.reached else ""
    return theirs.seconds / ours.seconds, [report.speed_up(ours, theirs), ours, theirs, *memory]


def main():
    parser = report.command_line(__doc__)
    parser.add_argument("doors", nargs="*", default=["*"], help=", ".join(DOORS))
    parser.add_argument("--sizes", nargs="+", default=["*"], help=", ".join(SIZES))
    parser.add_argument("--forms", nargs="+", default=["*"], help=", ".join(FORMS))
    args = parser.parse_args()
    chosen = map(report.matching, (SIZES, FORMS, DOORS), (args.sizes, args.forms, args.doors))
    results = []
    with closing(Worker()) as worker, warnings.catch_warnings(action="ignore"):
        for size, form, name in product(*chosen):
            source = Source(size, form in SPARSE_FORMS, args.scale)
            ratio, cells = measure(DOORS[name], Trial(source, FORMS[form], worker, args.cap))
            print(name, size, form, cells[0], file=sys.stderr, flush=True)
            results.append((ratio, [name, size, form, *cells]))
    header = [
        "Call",
        "Size",
        "Form",
        "Speed-up",
        "fastlr",
        "scikit-learn",
        "Our peak",
        "Their peak",
    ]
    rows = [row for _, row in sorted(results, key=lambda result: result[0])]
    print(report.table(header, rows), report.LEGEND, sep="\n")
    return int(any(ratio == 0 for ratio, _ in results))


if __name__ == "__main__":
    sys.exit(main())
