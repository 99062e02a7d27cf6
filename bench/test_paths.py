"""Paths against adelie and celer, and cross-validation against scikit-learn.

adelie needs NumPy 1. Install it in another environment, and name its Python in ADELIE_PYTHON.
"""

import math
import os
import subprocess
from functools import cache, partial
from pathlib import Path

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import linear_model
from sklearn.model_selection import StratifiedKFold

import fastlr
from bench.contenders import certified_judge
from bench.data import load
from bench.judge import ACCURACY, Case, ManyJudges, judges_for
from bench.timing import loosest_tolerance

LONGER = 10  # a whole cross-validation or path may take this many times `--cap`
STARTUP = 5  # seconds, for adelie's imports
DATA = ["imdb", "clicks"]
CS = np.logspace(-4, 4, 10)  # scikit-learn's default. Given a count, fastlr would choose its ends.


@cache
def set_up_path(data, loss, eps, scale):
    X, y = load(data, loss, scale)
    path = fastlr.path(X, y, loss, eps=eps)
    cases = [Case(data, loss, l1=strength) for strength in path.strengths]
    assert path.converged
    for k in (33, 66, 99):
        assert certified_judge(cases[k], X, y).error(path[k].coef, path[k].intercept) <= ACCURACY
    judge = ManyJudges(judges_for(cases, X, y), [(fit.coef, fit.intercept) for fit in path])
    return X, y, path.strengths, judge


def time_adelie(X, y, strengths, judge, folder, cap):
    sp.save_npz(folder / "X.npz", X, compressed=False)
    np.savez(folder / "problem.npz", y=y, strengths=strengths)
    script = Path(__file__).with_name("adelie_path.py")

    def attempt(tol, threads=1):
        arguments = script, folder, judge.case.loss, tol / 1e4, threads  # looser ones gain nothing
        try:
            subprocess.run(
                [os.environ["ADELIE_PYTHON"], *map(str, arguments)],
                timeout=cap + STARTUP,
                check=True,
            )
        except subprocess.TimeoutExpired:
            return cap, math.inf
        with np.load(folder / "result.npz") as result:
            solutions = zip(
                sp.load_npz(folder / "coef.npz").toarray(), result["intercept"], strict=True
            )
            return float(result["seconds"]), judge.error(*solutions)

    timing = loosest_tolerance(attempt, cap)
    if timing.reached:
        seconds, error = attempt(timing.tol, os.cpu_count())
        timing = timing._replace(seconds=min(timing.seconds, seconds if error <= ACCURACY else cap))
    return timing


def fit_celer(strengths, case, X, y, tol):
    from celer import celer_path

    means = np.ravel(X.mean(axis=0))
    centring = {"X_offset": means, "X_scale": np.ones(len(means))}
    options = {"alphas": strengths / len(y), "tol": tol, "max_iter": 100, "prune": True}
    coefs = celer_path(sp.csc_matrix(X), y - y.mean(), "lasso", **options, **centring)[1]
    return list(zip(coefs.T, y.mean() - means @ coefs, strict=True))


@pytest.mark.parametrize("eps", [1e-2, 1e-3])
@pytest.mark.parametrize("loss", ["logistic", "squared"])
@pytest.mark.parametrize("data", DATA)
def test_path(duel, worker, scale, cap, tmp_path, data, loss, eps):
    X, y, strengths, judge = set_up_path(data, loss, eps, scale)
    duel.ours(partial(fastlr.path, X, y, loss, strengths=strengths))
    if "ADELIE_PYTHON" in os.environ:
        duel.against("adelie", time_adelie(X, y, strengths, judge, tmp_path, LONGER * cap))
    if loss == "squared":
        pytest.importorskip("celer")
        duel.against("celer", worker.time(partial(fit_celer, strengths), X, y, judge, LONGER * cap))


def fold_solutions(model):
    rows = model.coefs_paths_.reshape(model.scores_.size, -1)
    return [(row[: model.n_features_in_], row[-1]) for row in rows]


def cv_options(case):
    options = {"Cs": CS, "l1_ratios": [float(case.l1 > 0)], "fit_intercept": case.intercept}
    options |= {"scoring": "neg_log_loss", "use_legacy_attributes": False}
    return options | {"random_state": 0, "n_jobs": -1}


def fit_sklearn_cv(solver, case, X, y, tol):
    options = cv_options(case) | {"solver": solver, "tol": tol / 1e6, "max_iter": 100_000}
    with joblib.parallel_config("threading"):  # a worker process cannot start others
        model = linear_model.LogisticRegressionCV(**options).fit(X, y)
    return model.C_, fold_solutions(model)


class ChoiceJudge:
    """Judges every fit of a search. One that counts must have chosen the same C as fastlr."""

    def __init__(self, case, X, y, model):
        judges = []
        for train, _ in StratifiedKFold().split(X, y):
            cases = [case._replace(l1=case.l1 / C, l2=case.l2 / C) for C in model.Cs_]
            judges += judges_for(cases, X[train], y[train])
        self.case, self._C, self._fits = case, model.C_, ManyJudges(judges, fold_solutions(model))

    def error(self, C, solutions):
        error = self._fits.error(*solutions)
        assert error > ACCURACY or self._C == C
        return error


@pytest.mark.parametrize(
    ("penalty", "solvers"), [("l2", ["newton-cg", "lbfgs"]), ("l1", ["liblinear"])]
)
@pytest.mark.parametrize("data", DATA)
def test_cross_validation(duel, worker, scale, cap, data, penalty, solvers):
    # liblinear penalises the intercept, so only without one does it solve the same problem.
    case = Case(data, l1=1.0, intercept=False) if penalty == "l1" else Case(data, l2=1.0)
    X, y = load(data, "logistic", scale)
    search = fastlr.LogisticRegressionCV(**cv_options(case), store_paths=True)
    model = duel.ours(search.fit, X, y)
    assert model.converged_
    judge = ChoiceJudge(case, X, y, model)
    for solver in solvers:
        duel.against(
            solver, worker.time(partial(fit_sklearn_cv, solver), X, y, judge, LONGER * cap)
        )
