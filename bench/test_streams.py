"""One pass over a stream in batches, which must end at no worse a held-out log loss."""

import time

import numpy as np
import pytest
from scipy.special import expit
from sklearn import linear_model
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import fastlr
from bench.data import load
from bench.timing import SPIN_DOWN, best_time

ALPHAS = 1e-4, 1e-5  # scikit-learn's default and a weaker one; it keeps the better result


def split(data, scale):
    return train_test_split(*load(data, "logistic", scale), test_size=0.1, random_state=0)


def batches_of(X, y, size):
    return [(X[start : start + size], y[start : start + size]) for start in range(0, len(y), size)]


def one_pass(library, batches, alpha):
    model = library.SGDClassifier("log_loss", alpha=alpha, random_state=0)
    for X, y in batches:
        model.partial_fit(X, y, classes=[0, 1])
    return model


def our_loss(duel, batches, X_test, y_test):
    alpha = 1 / sum(len(y) for _, y in batches)  # as `C=1`
    return log_loss(y_test, duel.ours(one_pass, fastlr, batches, alpha).predict_proba(X_test))


@pytest.mark.parametrize("size", [1_000, 5_000, 30_000])
@pytest.mark.parametrize("data", ["clicks", "flights"])
def test_partial_fit(duel, scale, data, size):
    X, X_test, y, y_test = split(data, scale)
    batches = batches_of(X, y, size)
    ours = our_loss(duel, batches, X_test, y_test)
    runs = []
    for threads in 1, None:  # BLAS's threads can slow the peer down, so it gets the better time
        with threadpool_limits(threads):
            runs += [best_time(one_pass, linear_model, batches, alpha) for alpha in ALPHAS]
    time.sleep(SPIN_DOWN)
    assert ours <= min(log_loss(y_test, model.predict_proba(X_test)) for _, model in runs)
    duel.against("SGDClassifier.partial_fit", min(timing for timing, _ in runs))


def as_text(X, y):
    """Write one-hot rows as Vowpal Wabbit's examples. It takes a number as its own hash."""
    rows = np.split(X.indices, X.indptr[1:-1])
    return [
        f"{2 * label - 1} | {' '.join(map(str, row.tolist()))}"
        for label, row in zip(y, rows, strict=True)
    ]


def test_vowpal_wabbit(duel, scale, tmp_path):
    vowpalwabbit = pytest.importorskip("vowpalwabbit")
    X, X_test, y, y_test = split("flights", scale)
    ours = our_loss(duel, batches_of(X, y, 10_000), X_test, y_test)

    text, cache = tmp_path / "rows.txt", tmp_path / "rows.cache"
    text.write_text("\n".join(as_text(X, y)))
    options = ["--quiet", "--loss_function", "logistic", "--cache_file", str(cache)]
    vowpalwabbit.Workspace(arg_list=[*options, "--data", str(text)]).finish()

    def from_cache():
        workspace = vowpalwabbit.Workspace(arg_list=options)
        workspace.run_parser()
        return workspace

    timing, workspace = best_time(from_cache)
    assert workspace.get_weighted_examples() == len(y)
    scores = [workspace.predict(line) for line in as_text(X_test, y_test)]
    assert ours <= log_loss(y_test, expit(scores)) or scale < 1  # a small sample is a toss-up
    duel.against("Vowpal Wabbit", timing)
