"""Five epochs of SGD with an elastic net, which must end at no worse an objective."""

import pytest
from sklearn import linear_model
from threadpoolctl import threadpool_limits

import fastlr
from bench.contenders import solution
from bench.data import load
from bench.judge import Case, Judge
from bench.timing import best_time


@pytest.mark.parametrize("data", ["text", "clicks", "imdb", "flights"])
def test_five_epochs(duel, scale, data):
    X, y = load(data, "logistic", scale)
    alpha = 1e-5
    judge = Judge(Case(data, l1=alpha * len(y) / 2, l2=alpha * len(y) / 2), X, y)
    options = {"loss": "log_loss", "penalty": "elasticnet", "alpha": alpha, "l1_ratio": 0.5}
    options |= {"max_iter": 5, "tol": None, "random_state": 0}

    ours = duel.ours(fastlr.SGDClassifier(**options).fit, X, y)
    with threadpool_limits(1):  # its loop is serial, and BLAS's idle threads only slow it down
        timing, theirs = best_time(linear_model.SGDClassifier(**options).fit, X, y)
    assert judge.objective(*solution(ours)) <= judge.objective(*solution(theirs))
    duel.against("SGDClassifier", timing)
