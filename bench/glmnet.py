"""Lasso paths on wide dense data against R's glmnet, at its defaults and on its own grid.

Name an Rscript that has glmnet in GLMNET_RSCRIPT.
"""

import os
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import fastlr
from bench import report
from bench.data import expression, genotypes, planted_target
from bench.judge import Case, ManyJudges, judges_for
from bench.timing import Timing, best_time

N_CLASSES = 4
N_EFFECTS = 30  # columns that matter, on average
FAMILIES = {"squared": "gaussian", "logistic": "binomial", "softmax": "multinomial"}
CASES = {
    "expression-binomial": (expression, 72, 7_129, "logistic"),
    "genotypes-gaussian": (genotypes, 1_000, 10_000, "squared"),
    "genotypes-binomial": (genotypes, 1_000, 10_000, "logistic"),
    "expression-multinomial": (expression, 200, 5_000, "softmax"),
}


def problem(name, scale=1.0):
    """Return a case's X, y and loss. `scale` multiplies the number of columns."""
    draw, n_rows, n_columns, loss = CASES[name]
    rng = np.random.default_rng(0)
    X = draw(rng, n_rows, int(n_columns * scale))
    return X, planted_target(rng, X, loss, N_CLASSES, N_EFFECTS / X.shape[1]), loss


def fit_glmnet(X, y, loss):
    """Return glmnet's Timing, its lambdas as fastlr's strengths, and each `(coef, intercept)`."""
    script = Path(__file__).with_name("glmnet_path.R")
    with TemporaryDirectory() as name:
        folder = Path(name)
        X.T.tofile(folder / "X")  # R fills a matrix by columns
        y.astype(float).tofile(folder / "y")
        subprocess.run([os.environ["GLMNET_RSCRIPT"], script, folder, FAMILIES[loss]], check=True)
        seconds, lambdas, coefs = (np.fromfile(folder / f) for f in ("seconds", "lambda", "coef"))
    tables = coefs.reshape(len(lambdas), -1, 1 + X.shape[1])
    return Timing(seconds.item()), len(y) * lambdas, [(W[:, 1:], W[:, 0]) for W in tables]


def race(name, scale):
    X, y, loss = problem(name, scale)
    theirs, strengths, solutions = fit_glmnet(X, y, loss)
    fit = partial(fastlr.path, X, y, loss, strengths=strengths, standardize=True)
    fit()  # compiles
    ours, path = best_time(fit)
    assert path.converged, f"fastlr did not converge on {name}"

    # Both penalise the coefficients of standardised columns, so they are judged in those units.
    spreads = X.std(axis=0)
    judges = judges_for([Case(name, loss, l1=strength) for strength in strengths], X / spreads, y)
    judge = ManyJudges(judges, [(point.coef * spreads, point.intercept) for point in path])
    excess = judge.error(*((coef * spreads, intercept) for coef, intercept in solutions))
    shape = "{:,} x {:,}".format(*X.shape)
    return name, shape, len(path), ours, theirs, report.speed_up(ours, theirs), f"{excess:+.1e}"


def main():
    parser = report.command_line(__doc__, flags=[])
    parser.add_argument("patterns", nargs="*", default=["*"], help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of columns")
    args = parser.parse_args()
    if "GLMNET_RSCRIPT" not in os.environ:
        parser.error("set GLMNET_RSCRIPT to an Rscript that has glmnet")
    rows = [race(name, args.scale) for name in report.matching(CASES, args.patterns)]
    header = ["Case", "Shape", "Lambdas", "fastlr", "glmnet", "Speed-up", "Its worst excess"]
    print(report.table(header, rows))


if __name__ == "__main__":
    main()
