"""Draw error against time for fastlr and the other libraries. Needs the `peers` extra.

Each point is a whole fit at one tolerance. A library's curve is the best of all its solvers.
"""

from collections import defaultdict
from contextlib import closing
from functools import partial

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from bench import report
from bench.contenders import fit_fastlr, set_up
from bench.judge import ACCURACY, Case
from bench.peers import peers_for
from bench.timing import TIGHTEST, Worker, stopwatch

PANELS = {
    "Film reviews, tf-idf, L1": Case("imdb", l1=1),
    "Flight delays, one-hot, L2": Case("flights", l2=1),
}
COLOURS = {
    "fastlr": "#d1362f",
    "scikit-learn": "#e6a23c",
    "LIBLINEAR": "#3b75af",
    "cyanure": "#4a9d7c",
    "skglm": "#8d6cb0",
}
FLOOR = ACCURACY / 10  # smaller errors, which the judge can hardly tell apart, are drawn here


def descend(attempt, cap):
    """Yield the (seconds, error) of ever tighter fits, until one is accurate or too slow."""
    for rung in range(0, TIGHTEST, 2):
        seconds, error = attempt(10 ** (-rung / 2))
        yield seconds, error
        if error <= FLOOR or seconds >= cap:
            return


def measure(case, scale, cap):
    """Return each library's points."""
    X, y, judge = set_up(case, scale)

    def ours(tol):
        fit_fastlr(case, X, y, tol)  # compiles
        seconds, solution = stopwatch(fit_fastlr, case, X, y, tol)
        return seconds, judge.error(*solution)

    points = defaultdict(list, fastlr=list(descend(ours, cap)))
    for name, contender in peers_for(case, X).items():
        with closing(Worker()) as worker:
            attempt = partial(worker.attempt, contender, X, y, judge, cap)
            points[name.partition(":")[0]] += descend(attempt, cap)
    return points


def frontier(points):
    """Keep the fits that are more accurate than every quicker one."""
    best = float("inf")
    for seconds, error in sorted(points):
        if error < best:
            best = error
            yield seconds, max(error, FLOOR)


def draw(panels):
    figure = Figure(figsize=(8, 3.1), layout="constrained")
    row, lines = figure.subplots(1, len(panels), sharey=True), {}
    for axes, (title, libraries) in zip(row, panels.items(), strict=True):
        for library, points in libraries.items():
            if curve := list(frontier(points)):
                width = 2.6 if library == "fastlr" else 1.4
                style = {
                    "color": COLOURS.get(library),
                    "linewidth": width,
                    "markersize": 1.5 + width,
                }
                (lines[library],) = axes.loglog(*zip(*curve, strict=True), "o-", **style)
        axes.axhline(ACCURACY, color="0.55", linestyle=":", linewidth=1, zorder=0)
        axes.set_title(title, loc="left", fontsize=11)
        axes.set(xlabel="seconds", ylim=(FLOOR / 2, 1.5), yticks=[1, 1e-2, 1e-4, 1e-6])
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.tick_params(axis="y", which="minor", left=False)
        axes.grid(axis="x", color="0.92")
        axes.spines[["top", "right"]].set_visible(False)
    row[0].set_ylabel("relative error of the objective")
    figure.legend(lines.values(), lines, loc="outside right center", frameon=False)
    return figure


def main():
    parser = report.command_line(__doc__)
    parser.add_argument("output", nargs="?", default="docs/curves.png")
    args = parser.parse_args()
    panels = {title: measure(case, args.scale, args.cap) for title, case in PANELS.items()}
    draw(panels).savefig(args.output, dpi=160)


if __name__ == "__main__":
    main()
