"""Each solver that scikit-learn also has, against its namesake.

Cases against liblinear, and sparse ones against sag and saga, have no intercept: those solvers
penalise it or damp its steps, and would not reach the optimum.
"""

import pytest

from bench.judge import Case

CASES = {
    "saga": [
        Case("imdb", l2=0.1, intercept=False),
        Case("census", l1=10, intercept=False),
        Case("text", "softmax", l2=1, intercept=False),
        Case("text", "squared", l2=1, intercept=False),
        Case("dense", l1=30),
    ],
    "sag": [
        Case("imdb", l2=0.1, intercept=False),
        Case("text", "softmax", l2=1, intercept=False),
        Case("text", "squared", l2=1, intercept=False),
        Case("dense", l2=1),
    ],
    "cd": [
        Case("imdb", l1=0.5, intercept=False),
        Case("census", l1=10, intercept=False),
        Case("dense", l1=30, intercept=False),
        Case("text", "squared", l1=2),
        Case("clicks", "squared", l1=10, l2=10),
        Case("dense", "squared", l1=100),
    ],
    "lbfgs": [Case("text", l2=0.1), Case("text", "softmax", l2=1), Case("dense", l2=1)],
    "newton-cg": [Case("clicks", l2=1), Case("text", "softmax", l2=1), Case("dense", l2=1)],
    "newton-cholesky": [
        Case("census", l2=1),
        Case("census", "softmax", l2=1),
        Case("dense", l2=1),
        Case("dense", "squared", l2=1),
    ],
    "cg": [Case("clicks", "squared", l2=1), Case("dense", "squared", l2=1)],
}


def namesakes(solver, case):
    if case.loss != "squared":
        return ["liblinear" if solver == "cd" else solver]
    renamed = {"cd": ["cd", "cd shuffled"], "cg": ["sparse_cg"], "newton-cholesky": ["cholesky"]}
    return renamed.get(solver, [solver])


@pytest.mark.parametrize(
    ("solver", "case"), [(solver, case) for solver in CASES for case in CASES[solver]], ids=str
)
def test_solver(against_sklearn, solver, case):
    against_sklearn(case, solver, namesakes(solver, case))


@pytest.mark.parametrize("data", ["census", "dense"])
def test_least_squares(against_sklearn, data):
    against_sklearn(Case(data, "squared"), "auto", ["LinearRegression"])
