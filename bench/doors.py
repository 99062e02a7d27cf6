"""Every public entry point, beside what a scikit-learn user would call. DOORS lists them.

A door is a function of a Trial that returns fastlr's Cost and the peer's. It raises an
AssertionError if fastlr's answer is wrong.
"""

import pickle
from functools import cache, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import statsmodels.api as sm
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier

import fastlr
from bench.contenders import SKLEARN, certified_judge, estimator, fit_fastlr, solution
from bench.inputs import first_rows
from bench.judge import ACCURACY, Case, Judge
from bench.trials import cost


class Panel(NamedTuple):
    """Judges the first rows of `coef`, one with each judge, by the worst of them."""

    case: Case
    judges: list[Judge]

    def error(self, coef, intercept):
        models = zip(self.judges, coef, intercept, strict=False)
        return max(judge.error(*model) for judge, *model in models)


L2, RIDGE = Case("sweep", l2=1), Case("sweep", "squared", l2=1)
SOFTMAX, LASSO = L2._replace(loss="softmax"), RIDGE._replace(l1=1, l2=0)
L2_ORIGIN, L1_ORIGIN = Case("sweep", l2=1, intercept=False), Case("sweep", l1=1, intercept=False)
GRID = [0.03, 0.1, 0.3, 1.0]  # of C; like STRENGTHS, it ends at the penalty of the cases above
STRENGTHS = np.geomspace(30, 1, 10)
N_TARGETS, N_JUDGED = 20, 2


def judge_each_class(case, X, y):
    binary = case._replace(loss="logistic")
    return Panel(case, [certified_judge(binary, X, y == k) for k in np.unique(y)])


def judge_each_pair(case, X, y):
    binary = case._replace(loss="logistic")
    pairs = [(np.isin(y, pair), pair[1]) for pair in combinations(np.unique(y), 2)]
    return Panel(case, [certified_judge(binary, X[rows], y[rows] == k) for rows, k in pairs])


def judge_each_strength(case, X, y):
    return Panel(case, [certified_judge(case._replace(l1=l1), X, y) for l1 in STRENGTHS])


def judge_first_targets(case, X, Y):
    return Panel(case, [certified_judge(case, X, y) for y in Y.T[:N_JUDGED]])


@cache
def judge_of(source, case, appoint=certified_judge, narrow=False, n_targets=1):
    return appoint(case, *source.load(case.loss, narrow, n_targets))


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


def fitting(
    case, peer, ours=fit_fastlr, appoint=certified_judge, narrow=False, n_targets=1, **options
):
    """A fit to the judge's accuracy, against the peer at its loosest tolerance that counts."""

    def door(trial):
        X, y = trial.source.load(case.loss, narrow, n_targets)
        judge = judge_of(trial.source, case, appoint, narrow, n_targets)
        our_cost = cost(partial(ours, case, trial.form(X), y, **options))
        assert judge.error(*our_cost.result) <= ACCURACY, "fastlr missed the optimum"
        return our_cost, trial.fit_peer(SKLEARN.get(peer, peer), X, y, judge, our_cost)

    return door


def fitting_targets(case, peer, **options):
    return fitting(case, peer, appoint=judge_first_targets, n_targets=N_TARGETS, **options)


def calling(prepare, loss="logistic", narrow=False):
    """The same call on both libraries, as returned by `prepare(library, X, y)`."""

    def door(trial):
        X, y = trial.source.load(loss, narrow)
        our_cost = cost(prepare(fastlr, trial.form(X), y))
        return our_cost, trial.call_peer(prepare(linear_model, trial.form(X), y))

    return door


def tuning(build, case, peer):
    """Fits by `build(library, n_rows, **options)`, the peer's at the tol that `case` needs."""

    def door(trial):
        data, judge = trial.source.load(case.loss), judge_of(trial.source, case)
        _, reached, tol = trial.search(SKLEARN[peer], *data, judge, trial.cap)
        assert reached, "scikit-learn did not reach the accuracy within --cap"

        def prepare(library, X, y):
            options = {} if library is fastlr else {"tol": tol, "max_iter": 100_000}
            return partial(build(library, len(y), **options).fit, X, y)

        return calling(prepare, case.loss)(trial)

    return door


def using(action, case=L2):
    """Call `action(model, X, y)` on a model of each library. A rough fit predicts as fast."""

    def prepare(library, X, y):
        model = estimator(library, case, len(y), max_iter=1)
        return action(model.fit(first_rows(X, 1_000), y[:1_000]), X, y)

    return calling(prepare, case.loss)


def predicting(method, case=L2, rows=None):
    return using(lambda model, X, _: partial(getattr(model, method), first_rows(X, rows)), case)


def summary(loss, library, X, y):
    """Fit and test the coefficients. scikit-learn cannot, so the peer is statsmodels."""

    def ours():
        model = fastlr.LinearRegression() if loss == "squared" else fastlr.LogisticRegression(None)
        return model.fit(X, y).summary(X, y).p_value

    def theirs():
        design = np.column_stack([np.ones(len(y)), X.toarray() if sp.issparse(X) else X])
        fit = sm.OLS(y, design).fit() if loss == "squared" else sm.Logit(y, design).fit(disp=False)
        return fit.pvalues, fit.conf_int(), fit.aic

    return ours if library is fastlr else theirs


def descending(name, target, **options):
    """Five epochs of scikit-learn's SGD, against as many of fastlr's as it takes to match them."""
    options |= {"tol": None, "random_state": 0}

    def door(trial):
        X, y = trial.source.load(target)
        theirs = partial(getattr(linear_model, name)(**options, max_iter=5).fit, trial.form(X), y)
        peer = trial.call_peer(theirs)
        for n_epochs in 1, 2, 3, 4, 5, 10, 20, 50:
            ours = partial(
                getattr(fastlr, name)(**options, max_iter=n_epochs).fit, trial.form(X), y
            )
            if sgd_objective(ours(), X, y) <= sgd_objective(peer.result, X, y):
                return cost(ours), peer
        raise AssertionError("fastlr did not reach scikit-learn's objective")

    return door


def sgd_objective(model, X, y):
    """Return the mean loss plus the L2 penalty, summed over the classes."""
    scores = X @ np.atleast_2d(model.coef_).T + model.intercept_
    if model.loss == "squared_error":
        losses = (scores[:, 0] - y) ** 2 / 2
    else:
        margins = scores * np.where(y[:, None] == model.classes_[-scores.shape[1] :], 1, -1)
        losses = np.maximum(1 - margins, 0) if model.loss == "hinge" else np.logaddexp(0, -margins)
    return losses.sum() / len(y) + model.alpha / 2 * np.square(model.coef_).sum()


def partial_fit(library, X, y, rows):
    model, X, y = library.SGDClassifier(loss="log_loss"), first_rows(X, rows), y[:rows]
    return partial(model.partial_fit(X, y, classes=[0, 1]).partial_fit, X, y)


def grid_search(library, n_rows, **options):
    return GridSearchCV(library.LogisticRegression(**options), {"C": GRID}, cv=3, n_jobs=2)


def logistic_cv(library, n_rows, **options):
    return library.LogisticRegressionCV(Cs=GRID, cv=3, scoring="neg_log_loss", n_jobs=-1, **options)


def linear_cv(name, library, n_rows, **options):
    return getattr(library, name)(alphas=STRENGTHS / n_rows, cv=3, n_jobs=-1, **options)


FITS = {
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
    "LinearRegression-targets": fitting_targets(
        RIDGE._replace(l2=0), "LinearRegression", narrow=True
    ),
    "Ridge-targets": fitting_targets(RIDGE, "auto"),
    "Lasso-targets": fitting_targets(LASSO, "cd"),
    "summary": calling(partial(summary, "logistic"), narrow=True),
    "summary-regression": calling(partial(summary, "squared"), "squared", narrow=True),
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
    "solver-admm": fitting(L2, "lbfgs", solver="admm"),
    "SGDClassifier": descending("SGDClassifier", "logistic", loss="log_loss"),
    "SGDClassifier-hinge": descending("SGDClassifier", "logistic"),
    "SGDClassifier-multiclass": descending("SGDClassifier", "softmax"),
    "SGDRegressor": descending("SGDRegressor", "squared"),
    "partial_fit": calling(partial(partial_fit, rows=1_000)),
    "partial_fit-one-row": calling(partial(partial_fit, rows=1)),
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
USES = {
    "predict": predicting("predict"),
    "predict-softmax": predicting("predict", SOFTMAX),
    "predict-regression": predicting("predict", RIDGE),
    "decision_function": predicting("decision_function"),
    "decision_function-softmax": predicting("decision_function", SOFTMAX),
    "predict_proba": predicting("predict_proba"),
    "predict_proba-softmax": predicting("predict_proba", SOFTMAX),
    "predict_proba-one-row": predicting("predict_proba", rows=1),
    "predict_log_proba": predicting("predict_log_proba"),
    "score": using(lambda model, X, y: partial(model.score, X, y)),
    "score-regression": using(lambda model, X, y: partial(model.score, X, y), RIDGE),
    "pickle": using(lambda model, *_: lambda: pickle.loads(pickle.dumps(model))),
}
DOORS = FITS | USES
# On the large sparse input, scikit-learn needs minutes for each of these.
LONG = {"Lasso-targets", "LassoCV", "ElasticNetCV"}
# Between them, these calls take every route by which X is converted.
EVERY_FORM = {"logistic", "Ridge", "SGDClassifier", *USES}
