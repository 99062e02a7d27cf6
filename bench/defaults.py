"""Time whole jobs as people type them: fastlr against scikit-learn, both at their defaults.

python -m bench.defaults            # every job
python -m bench.defaults '*-l1-*'   # some of them
"""

import os
import sys
from contextlib import closing
from statistics import geometric_mean
from typing import NamedTuple

from sklearn import linear_model

import fastlr
from bench import report
from bench.contenders import estimator, solution
from bench.data import load
from bench.judge import Case, Judge
from bench.timing import Timing, Worker, best_time, rounds_for

LEGEND = "> marks a lower bound: scikit-learn was stopped at the cap."


class Job(NamedTuple):
    data: str
    penalty: str
    C: float | None = None  # None is a search by cross-validation
    n_classes: int = 2

    def __str__(self):
        classes = f"-{self.n_classes}-classes" if self.n_classes > 2 else ""
        return f"{self.data}-{self.penalty}-{f'C{self.C:g}' if self.C else 'cv'}{classes}"

    @property
    def loss(self):
        return "softmax" if self.n_classes > 2 else "logistic"

    @property
    def case(self):
        return Case(self.data, self.loss, **{self.penalty: 1 / self.C})

    def model(self, library, n_rows, **options):
        if self.C:
            return estimator(library, self.case, n_rows, **options)
        l1_ratio = float(self.penalty == "l1")
        return library.LogisticRegressionCV(l1_ratios=[l1_ratio], n_jobs=2, **options)


JOBS = [
    Job("imdb", "l2", 1000),
    Job("imdb", "l1", 100),
    Job("flights", "l1", 1),
    Job("flights", "l2", 100),
    Job("text", "l2", 100, n_classes=5),
    Job("large-clicks", "l2", 1),
    Job("large-clicks", "l1", 1),
    Job("dense-float32", "l2", 1),
    Job("dense-float32", "l2", 1, n_classes=100),
    Job("imdb", "l2"),
    Job("imdb", "l1"),
]


def time_fastlr(job, X, y):
    model = job.model(fastlr, len(y)).fit(X, y)  # compiles
    assert model.converged_, f"fastlr did not converge on {job}"
    return best_time(model.fit, X, y)


def time_sklearn(job, X, y, worker, cap):
    """Return the Timing and the fitted model, which is None if it had to be stopped."""
    options = {"solver": "liblinear"} if job.penalty == "l1" else {}  # lbfgs has no L1
    fit = job.model(linear_model, len(y), **options).fit
    worker.run(None, None, fit, X[:100, :100], y[:100])  # starts joblib's processes
    if (outcome := worker.run(cap, None, fit, X, y)) is None:
        return Timing(cap, reached=False), None
    first, model = outcome
    others = [worker.run(None, None, fit, X, y)[0] for _ in range(rounds_for(first) - 1)]
    return Timing(min([first, *others])), model


def excess(job, X, y, ours, theirs):
    if not job.C or theirs is None:
        return ""
    objective = Judge(job.case, X, y).objective
    return f"{objective(*solution(theirs)) / objective(*solution(ours)) - 1:+.1e}"


def main():
    parser = report.command_line(__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of jobs")
    parser.set_defaults(cap=15.0)
    args = parser.parse_args()
    # joblib would list the files that it removes after each worker is stopped.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    rows, ratios = [], []
    for job in report.matching(JOBS, args.patterns):
        X, y = load(job.data, job.loss, args.scale, job.n_classes)
        ours, our_model = time_fastlr(job, X, y)
        # A process each, so that its idle threads die with it.
        with closing(Worker(daemon=False)) as worker:
            theirs, their_model = time_sklearn(job, X, y, worker, args.cap)
        print(f"{job}: {ours} against {theirs}", file=sys.stderr, flush=True)
        above = excess(job, X, y, our_model, their_model)
        rows.append([job, ours, theirs, above, report.speed_up(ours, theirs)])
        ratios.append(theirs.seconds / ours.seconds)
    header = ["Job", "fastlr", "scikit-learn", "Its excess objective", "Speed-up"]
    print(report.table(header, rows), "", LEGEND, sep="\n")
    print(f"Geometric mean {geometric_mean(ratios):.1f}x, worst {min(ratios):.1f}x.")


if __name__ == "__main__":
    main()
