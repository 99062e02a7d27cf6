"""How fastlr and scikit-learn are asked for a Case.

A contender is a function `(case, X, y, tol) -> (coef, intercept)`. Conversions count as its time.
"""

from functools import cache, partial

from sklearn import linear_model

import fastlr
from bench.data import load
from bench.judge import Judge


def estimator(library, case, n_rows, **options):
    """Return the estimator of `fastlr` or `sklearn.linear_model` that states the case."""
    options["fit_intercept"] = case.intercept
    strength = case.l1 + case.l2
    if case.loss != "squared":
        return library.LogisticRegression(C=1 / strength, l1_ratio=case.l1 / strength, **options)
    if case.l1 and case.l2:
        return library.ElasticNet(alpha=strength / n_rows, l1_ratio=case.l1 / strength, **options)
    if case.l1:
        return library.Lasso(alpha=case.l1 / n_rows, **options)
    if case.l2:
        return library.Ridge(alpha=case.l2, **options)
    return library.LinearRegression(**options)


def solution(model):
    return model.coef_, model.intercept_


def fit_fastlr(case, X, y, tol=None, **options):
    """Fit, and insist on `converged_`. Only the curves give a `tol`; timings use the default."""
    if tol is not None:
        options["tol"] = tol
    model = estimator(fastlr, case, len(y), **options).fit(X, y)
    assert model.converged_, f"fastlr did not converge on {case}"
    return solution(model)


def fit_sklearn(case, X, y, tol, **options):
    if case.l1 or case.l2:
        options |= {"max_iter": 100_000, "random_state": 0}
    return solution(estimator(linear_model, case, len(y), tol=tol, **options).fit(X, y))


SOLVERS = [
    "auto",
    "liblinear",
    "saga",
    "sag",
    "lbfgs",
    "newton-cg",
    "newton-cholesky",
    "sparse_cg",
    "lsqr",
    "cholesky",
]
SKLEARN = {solver: partial(fit_sklearn, solver=solver) for solver in SOLVERS} | {
    "liblinear dual": partial(fit_sklearn, solver="liblinear", dual=True),
    "cd": fit_sklearn,
    "cd shuffled": partial(fit_sklearn, selection="random"),
    "LinearRegression": fit_sklearn,
}


def certified_judge(case, X, y):
    """Return a judge of the case. A wrong hint can delay its proof, but cannot mislead it."""
    hint = fastlr.solve(
        X, y, case.loss, l1=case.l1, l2=case.l2, intercept=case.intercept, tol=1e-11
    )
    return Judge(case, X, y).certify(hint.coef, hint.intercept)


@cache
def set_up(case, scale):
    """Return the case's X, y and judge."""
    X, y = load(case.data, case.loss, scale)
    return X, y, certified_judge(case, X, y)
