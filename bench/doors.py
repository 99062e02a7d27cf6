"""Every public entry point, beside what a scikit-learn user would call. DOORS lists them.

A door is a function of a Trial that returns a Match. It raises if fastlr's answer is wrong.
"""

import pickle
from collections.abc import Callable
from functools import cache, partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier

import fastlr
from bench.contenders import SKLEARN, certified_judge, estimator, fit_fastlr, solution
from bench.inputs import Source
from bench.judge import ACCURACY, Case, Judge
from bench.timing import Timing, Worker


class Trial(NamedTuple):
    source: Source
    form: Callable  # returns a fresh X, since scikit-learn may sort the one that it is given
    worker: Worker
    cap: float


class Match(NamedTuple):
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    timing: Timing | None = None  # theirs, if the search for its tolerance has already timed it


class Panel(NamedTuple):
    """Judges several models, one for each row of `coef`, by the worst of them."""

    case: Case
    judges: list[Judge]

    def error(self, coef, intercept):
        models = zip(self.judges, coef, intercept, strict=True)
        return max(judge.error(*model) for judge, *model in models)


L2, RIDGE = Case("sweep", l2=1), Case("sweep", "squared", l2=1)
SOFTMAX, LASSO = L2._replace(loss="softmax"), RIDGE._replace(l1=1, l2=0)
L2_ORIGIN, L1_ORIGIN = Case("sweep", l2=1, intercept=False), Case("sweep", l1=1, intercept=False)
GRID = [0.03, 0.1, 0.3, 1.0]  # of C; like STRENGTHS, it ends at the penalty of the cases above
STRENGTHS = np.geomspace(30, 1, 10)


def judge_each_class(case, X, y):
    binary = case._replace(loss="logistic")
    return Panel(case, [certified_judge(binary, X, y == k) for k in np.unique(y)])


def judge_each_pair(case, X, y):
    binary = case._replace(loss="logistic")
    pairs = [(np.isin(y, pair), pair[1]) for pair in combinations(np.unique(y), 2)]
    return Panel(case, [certified_judge(binary, X[rows], y[rows] == k) for rows, k in pairs])


def judge_each_strength(case, X, y):
    return Panel(case, [certified_judge(case._replace(l1=l1), X, y) for l1 in STRENGTHS])


@cache
def judge_of(source, case, narrow, appoint):
    return appoint(case, *source.load(case.loss, narrow))


def fit_path(case, X, y):
    path = fastlr.path(X, y, case.loss, strengths=STRENGTHS, intercept=case.intercept)
    assert path.converged, f"fastlr did not converge on {case}"
    return path.coef.toarray(), path.intercept


def fit_lasso_path(case, X, y, tol):
    X = X.tocsc() if sp.issparse(X) else X
    coefs = linear_model.lasso_path(X, y, alphas=STRENGTHS / len(y), tol=tol, max_iter=100_000)[1]
    return coefs.T, np.zeros(len(STRENGTHS))


def fit_solve(case, X, y):
    fit = fastlr.solve(X, y, case.loss, l1=case.l1, l2=case.l2, intercept=case.intercept)
    assert fit.converged, f"fastlr did not converge on {case}"
    return fit.coef, fit.intercept


def fit_wrapped(wrapper, case, X, y, tol):
    binary = estimator(linear_model, case, len(y), tol=tol, max_iter=100_000)
    coefs, intercepts = zip(*map(solution, wrapper(binary).fit(X, y).estimators_), strict=True)
    return np.vstack(coefs), np.hstack(intercepts)


fit_ovr = partial(fit_wrapped, OneVsRestClassifier)
fit_ovo = partial(fit_wrapped, OneVsOneClassifier)


def fitting(case, peer, ours=fit_fastlr, narrow=False, appoint=certified_judge, **options):
    """A fit to the judge's accuracy, against the peer at its loosest tolerance that counts."""
    peer = SKLEARN.get(peer, peer)

    def door(trial):
        X, y = trial.source.load(case.loss, narrow)
        judge = judge_of(trial.source, case, narrow, appoint)
        fit = partial(ours, case, trial.form(X), y, **options)
        assert judge.error(*fit()) <= ACCURACY, "fastlr missed the optimum"
        timing = trial.worker.time(peer, trial.form(X), y, judge, trial.cap)
        return Match(fit, partial(peer, case, trial.form(X), y, timing.tol), timing)

    return door


def calling(prepare, loss="logistic"):
    """The same call on both libraries, as returned by `prepare(library, X, y)`."""

    def door(trial):
        X, y = trial.source.load(loss)
        return Match(*(prepare(library, trial.form(X), y) for library in (fastlr, linear_model)))

    return door


def tuning(build, case, peer):
    """Fits by `build(library, n_rows, **options)`, the peer's at the tol that `case` needs."""

    def door(trial):
        tol = fitting(case, peer)(trial).timing.tol
        assert tol is not None, "scikit-learn did not reach the accuracy within the cap"

        def prepare(library, X, y):
            options = {} if library is fastlr else {"tol": tol, "max_iter": 100_000}
            return partial(build(library, len(y), **options).fit, X, y)

        return calling(prepare, case.loss)(trial)

    return door


def using(action, case=L2):
    """Call `action(model, X)` on a fitted model of each library."""

    def prepare(library, X, y):
        return action(estimator(library, case, len(y)).fit(X, y), X)

    return calling(prepare, case.loss)


def predicting(method, case=L2, rows=None):
    return using(lambda model, X: partial(getattr(model, method), X[:rows] if rows else X), case)


def descending(name, target, **options):
    """Five epochs of an SGD estimator."""
    options |= {"max_iter": 5, "tol": None, "random_state": 0}
    return calling(
        lambda library, X, y: partial(getattr(library, name)(**options).fit, X, y), target
    )


def partial_fit(library, X, y, rows):
    model, X, y = library.SGDClassifier(loss="log_loss"), X[:rows], y[:rows]
    return partial(model.partial_fit(X, y, classes=[0, 1]).partial_fit, X, y)


def grid_search(library, n_rows, **options):
    return GridSearchCV(library.LogisticRegression(**options), {"C": GRID}, cv=3, n_jobs=2)


def logistic_cv(library, n_rows, **options):
    return library.LogisticRegressionCV(Cs=GRID, cv=3, scoring="neg_log_loss", n_jobs=-1, **options)


def linear_cv(name, library, n_rows, **options):
    return getattr(library, name)(alphas=STRENGTHS / n_rows, cv=3, n_jobs=-1, **options)


DOORS = {
    "logistic": fitting(L2, "lbfgs"),
    "logistic-l1": fitting(L1_ORIGIN, "liblinear"),
    "logistic-elasticnet": fitting(L1_ORIGIN._replace(l2=1), "saga"),
    "softmax": fitting(SOFTMAX, "lbfgs"),
    "softmax-l1": fitting(L1_ORIGIN._replace(loss="softmax"), "saga"),
    "ovr": fitting(SOFTMAX, fit_ovr, appoint=judge_each_class, multi_class="ovr"),
    "ovo": fitting(SOFTMAX, fit_ovo, appoint=judge_each_pair, multi_class="ovo"),
    "LinearRegression": fitting(RIDGE._replace(l2=0), "LinearRegression", narrow=True),
    "Ridge": fitting(RIDGE, "auto"),
    "Lasso": fitting(LASSO, "cd"),
    "ElasticNet": fitting(LASSO._replace(l2=1), "cd"),
    "solve": fitting(L2_ORIGIN, "liblinear", ours=fit_solve),
    "solver-cd": fitting(L1_ORIGIN, "liblinear", solver="cd"),
    "solver-dual-cd": fitting(L2_ORIGIN, "liblinear dual", solver="dual-cd"),
    "solver-saga": fitting(L2_ORIGIN, "saga", solver="saga"),
    "solver-sag": fitting(L2_ORIGIN, "sag", solver="sag"),
    "solver-gd": fitting(L2, "lbfgs", solver="gd"),
    "solver-cg": fitting(RIDGE, "sparse_cg", solver="cg"),
    "solver-bfgs": fitting(L2, "lbfgs", solver="bfgs", narrow=True),
    "solver-lbfgs": fitting(L2, "lbfgs", solver="lbfgs"),
    "solver-newton-cg": fitting(L2, "newton-cg", solver="newton-cg"),
    "solver-newton-cholesky": fitting(L2, "newton-cholesky", solver="newton-cholesky", narrow=True),
    "SGDClassifier": descending("SGDClassifier", "logistic", loss="log_loss"),
    "SGDClassifier-hinge": descending("SGDClassifier", "logistic"),
    "SGDClassifier-multiclass": descending("SGDClassifier", "softmax"),
    "SGDRegressor": descending("SGDRegressor", "squared"),
    "partial_fit": calling(partial(partial_fit, rows=1_000)),
    "partial_fit-one-row": calling(partial(partial_fit, rows=1)),
    "predict": predicting("predict"),
    "predict-regression": predicting("predict", RIDGE),
    "decision_function": predicting("decision_function"),
    "predict_proba": predicting("predict_proba"),
    "predict_proba-softmax": predicting("predict_proba", SOFTMAX),
    "predict_proba-one-row": predicting("predict_proba", rows=1),
    "predict_log_proba": predicting("predict_log_proba"),
    "pickle": using(lambda model, _: lambda: pickle.loads(pickle.dumps(model))),
    "GridSearchCV": tuning(grid_search, L2, "lbfgs"),
    "path": fitting(
        LASSO._replace(intercept=False), fit_lasso_path, fit_path, appoint=judge_each_strength
    ),
    "LogisticRegressionCV": tuning(logistic_cv, L2, "lbfgs"),
    "LassoCV": tuning(partial(linear_cv, "LassoCV"), LASSO, "cd"),
    "ElasticNetCV": tuning(
        partial(linear_cv, "ElasticNetCV"), LASSO._replace(l1=0.5, l2=0.5), "cd"
    ),
}
