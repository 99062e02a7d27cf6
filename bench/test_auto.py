"""fastlr's defaults against scikit-learn's solvers for sparse logistic regression.

No case has an intercept: liblinear would penalise it, and saga damps its steps on sparse data.
"""

import pytest

from bench.judge import Case

CASES = [
    Case("text", l2=0.1, intercept=False),
    Case("text", l1=0.5, intercept=False),
    Case("clicks", l2=1, intercept=False),
    Case("clicks", l1=3, intercept=False),
    Case("imdb", l2=0.1, intercept=False),
    Case("imdb", l1=0.5, intercept=False),
    Case("imdb", l2=0.001, intercept=False),
    Case("flights", l2=3, intercept=False),
    Case("large-clicks", l2=1, intercept=False),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_auto(against_sklearn, case):
    duals = [] if case.l1 else ["liblinear dual"]
    against_sklearn(case, "auto", ["liblinear", *duals, "saga"])
