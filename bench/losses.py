"""LinearSVC against LIBLINEAR's best solver, and PoissonRegressor against glum, at equal accuracy.

LIBLINEAR penalises its intercept, so the SVMs are fitted without one. The optimum is that of a
tight fit of fastlr's, valued here with NumPy, and a peer that beats it by much is an error.
"""

from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import kl_div
from sklearn import svm

import fastlr
from bench.contenders import solution
from bench.data import load
from bench.report import LEGEND, command_line, matching, speed_up, table
from bench.timing import Worker, best_time

MAX_ITER = 10**6


class Case(NamedTuple):
    data: str
    loss: str
    penalty: str = "l2"
    C: float = 1.0

    def __str__(self):
        return f"{self.data}-{self.loss}-{self.penalty}-C{self.C:g}"


CASES = [
    Case("imdb", "squared_hinge"),
    Case("imdb", "squared_hinge", "l1"),
    Case("imdb", "hinge"),
    Case("imdb", "hinge", C=10),
    Case("clicks", "squared_hinge"),
    Case("clicks", "hinge"),
    Case("dense", "hinge", C=10),
    Case("clicks", "poisson"),
    Case("dense", "poisson"),
]


class Judge:
    def __init__(self, case, X, y):
        self.case, self._X, self._y = case, X, y
        self._least = self._objective(*solution(ours(case, X, y, tol=1e-8)))

    def error(self, coef, intercept):
        error = self._objective(coef, intercept) / self._least - 1
        assert error > -2e-8, f"fastlr's optimum is not the optimum of {self.case}"
        return error

    def _objective(self, coef, intercept):
        w, y, case = np.ravel(coef), self._y, self.case
        scores = self._X @ w + intercept
        if case.loss == "poisson":
            losses = kl_div(y, np.exp(scores))
        else:
            losses = np.maximum(1 - (2 * y - 1) * scores, 0) ** (1 if case.loss == "hinge" else 2)
        return case.C * losses.sum() + (np.abs(w).sum() if case.penalty == "l1" else w @ w / 2)


def ours(case, X, y, **options):
    if case.loss == "poisson":
        model = fastlr.PoissonRegressor(alpha=1 / (case.C * len(y)), **options)
    else:
        model = fastlr.LinearSVC(case.penalty, case.loss, C=case.C, fit_intercept=False, **options)
    assert model.fit(X, y).converged_, f"fastlr did not converge on {case}"
    return model


def liblinear(dual, case, X, y, tol):
    options = {"C": case.C, "fit_intercept": False, "max_iter": MAX_ITER, "random_state": 0}
    return solution(svm.LinearSVC(case.penalty, case.loss, dual=dual, tol=tol, **options).fit(X, y))


def glum(solver, case, X, y, tol):
    from glum import GeneralizedLinearRegressor

    options = {"alpha": 1 / (case.C * len(y)), "l1_ratio": 0, "max_iter": MAX_ITER}
    model = GeneralizedLinearRegressor(family="poisson", solver=solver, gradient_tol=tol, **options)
    return solution(model.fit(X, y))


def peers(case, n_features):
    if case.loss == "poisson":  # Its Newton solvers hold a square matrix.
        solvers = ["lbfgs", "irls-ls"] if n_features < 5000 else ["lbfgs"]
        return {f"glum {solver}": partial(glum, solver) for solver in solvers}
    kinds = {
        ("squared_hinge", "l2"): {1: True, 2: False},
        ("hinge", "l2"): {3: True},
        ("squared_hinge", "l1"): {5: False},
    }[case.loss, case.penalty]
    return {f"LIBLINEAR -s {number}": partial(liblinear, dual) for number, dual in kinds.items()}


def race(case, scale, cap, worker):
    X, y = load(case.data, "squared" if case.loss == "poisson" else "logistic", scale)
    if case.loss == "poisson":
        y = np.random.default_rng(0).poisson(np.exp(np.clip(y / 4, -3, 3))).astype(float)
    judge = Judge(case, X, y)
    timing, model = best_time(ours, case, X, y)
    assert judge.error(*solution(model)) <= 1e-6
    found = peers(case, X.shape[1])
    times = {name: worker.time(peer, X, y, judge, cap) for name, peer in found.items()}
    best = min(times, key=lambda name: (not times[name].reached, times[name].seconds))
    return case, timing, best, times[best], speed_up(timing, times[best])


def main():
    parser = command_line(__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="case names, * allowed")
    args = parser.parse_args()
    with closing(Worker(rehearse=False)) as worker:
        rows = [race(case, args.scale, args.cap, worker) for case in matching(CASES, args.patterns)]
    print(table(["Problem", "fastlr", "Fastest peer", "Its time", "Speed-up"], rows))
    print(LEGEND)


if __name__ == "__main__":
    main()
