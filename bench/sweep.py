"""Time every entry point, on every size and form of input, beside scikit-learn.

    python -m bench.sweep 'predict*' solve --sizes tiny medium --forms 'csr*' pandas

Memory is the peak that Python and NumPy allocate during a call. It leaves out other processes and
the buffers of C libraries, such as liblinear's copy of X.
"""

import multiprocessing
import sys
import warnings
from contextlib import closing
from itertools import groupby, product
from statistics import geometric_mean
from typing import NamedTuple

from bench import report
from bench.doors import DOORS, EVERY_FORM, FITS, LONG, judge_of
from bench.inputs import FORMS, SIZES, SPARSE_FORMS, Source
from bench.timing import Worker
from bench.trials import Trial

HEADER = ["Call", "Size", "Form", "Speed-up", "fastlr", "Peer", "Our peak", "Peer's peak"]
WIDTHS = [max(map(len, DOORS)), 6, max(map(len, FORMS)), 8, 10, 10, 9, 11]
USUAL_FORMS = ["csr-unsorted", "dense-c"]


class Cell(NamedTuple):
    name: str
    source: Source
    form: str
    ratio: float
    mark: str  # ">" if the ratio is a lower bound

    @property
    def bar(self):
        return 2 if self.source.sparse and self.name in FITS else 1

    def __str__(self):
        return f"{self.mark}{self.ratio:.2f}x {self.name}, {self.form}"


def measure(name, form, trial):
    """Print a row, and return its Cell; or None if fastlr's fit was wrong or unconverged."""
    labels, trial.form = [name, trial.source.size, form], FORMS[form]
    try:
        ours, theirs = DOORS[name](trial)
    except AssertionError as failure:
        print(report.row([*labels, f"FAILED: {failure}"], WIDTHS), flush=True)
        return None
    timings = ours.timing, theirs.timing
    peaks = [f"{each.peak / 1e6:.2f} MB" if each.peak else "" for each in (ours, theirs)]
    print(report.row([*labels, report.speed_up(*timings), *timings, *peaks], WIDTHS), flush=True)
    ratio = theirs.timing.seconds / ours.timing.seconds
    return Cell(name, trial.source, form, ratio, theirs.timing.mark)


def sweep(args, worker):
    names, forms = report.matching(DOORS, args.doors), report.matching(FORMS, args.forms or ["*"])
    for size, sparse in product(report.matching(SIZES, args.sizes), (True, False)):
        for name in names:
            if size == "large" and sparse and name in LONG - set(args.doors):
                continue
            trial = Trial(Source(size, sparse, args.scale), worker, args.cap)
            every_form = args.forms or size != "large" or name in EVERY_FORM
            for form in forms if every_form else USUAL_FORMS:
                if (form in SPARSE_FORMS) == sparse:
                    yield measure(name, form, trial)
        judge_of.cache_clear()  # each judge holds a copy of X


def print_summary(cells):
    rows, short = [], []
    for source, group in groupby(cells, lambda cell: cell.source):
        ranked = sorted(group, key=lambda cell: cell.ratio)
        inputs = f"{source.size} {'sparse' if source.sparse else 'dense'}"
        below = [f"{inputs}: {cell}" for cell in ranked if cell.ratio < cell.bar]
        mean = geometric_mean(cell.ratio for cell in ranked)
        rows.append([inputs, len(ranked), f"{mean:.1f}x", ranked[0], len(below)])
        short += below
    header = ["Inputs", "Cells", "Geometric mean", "Worst", "Below the bar"]
    print(report.LEGEND, "", report.table(header, rows), "", sep="\n")
    print("The bar is 2x for a sparse fit, and 1x for the rest.", *short, sep="\n")


def main():
    parser = report.command_line(__doc__)
    parser.add_argument("doors", nargs="*", default=["*"], help=", ".join(DOORS))
    parser.add_argument("--sizes", nargs="+", default=["*"], help=", ".join(SIZES))
    parser.add_argument("--forms", nargs="+", help=", ".join(FORMS))
    args = parser.parse_args()
    multiprocessing.set_forkserver_preload(["bench.doors"])
    for line in HEADER, ["-" * width for width in WIDTHS]:
        print(report.row(line, WIDTHS))
    with closing(Worker(rehearse=False)) as worker, warnings.catch_warnings(action="ignore"):
        cells = list(sweep(args, worker))
    print_summary(filter(None, cells))
    return int(None in cells)


if __name__ == "__main__":
    sys.exit(main())
