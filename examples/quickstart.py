"""Fit sparse logistic regression with fastlr and with scikit-learn, and compare the results."""

import argparse
import time
import warnings

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp
from sklearn import linear_model
from sklearn.datasets import load_svmlight_file
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import fastlr


def click_data(n_rows=100_000, sizes=(30_000, 10_000, 3_000, 1_000, 300, 100, 24, 7)):
    """Return one-hot fields in which a few values are common and most are rare, and labels."""
    rng = np.random.default_rng(0)
    values = (np.array(sizes) ** rng.random((n_rows, len(sizes)))).astype(int)
    columns = values + np.cumsum([0, *sizes[:-1]])
    rows = np.repeat(np.arange(n_rows), len(sizes))
    X = sp.csr_matrix((np.ones(columns.size), (rows, columns.ravel())))
    scores = X @ rng.standard_normal(X.shape[1])
    return X, scores + rng.logistic(size=n_rows) > np.median(scores)


def objective(model, X, y):
    """Return what both libraries minimise at C=1: the log loss plus half the squared norm."""
    scores = model.decision_function(X)
    if scores.ndim == 1:
        scores = np.column_stack([np.zeros_like(scores), scores])
    of_truth = scores[np.arange(len(y)), np.searchsorted(model.classes_, y)]
    return np.sum(logsumexp(scores, axis=1) - of_truth) + np.sum(model.coef_**2) / 2


def timed_fit(model, X, y):
    """Return the seconds, and a note if the model warned that it had not converged."""
    # This is for scikit-learn's sake: on sparse data its BLAS and OpenMP threads only slow it.
    with threadpool_limits(1), warnings.catch_warnings(record=True, action="always") as caught:
        start = time.perf_counter()
        model.fit(X, y)
        seconds = time.perf_counter() - start
    gave_up = any(warning.category is ConvergenceWarning for warning in caught)
    return seconds, "  (not converged)" if gave_up else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="a LIBSVM file; by default the data is made up")
    file = parser.parse_args().file
    X, y = load_svmlight_file(file) if file else click_data()
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    print(f"{X.shape[0]:,} rows, {X.shape[1]:,} columns, {X.nnz:,} non-zeros")

    print("Warming up: the first fit ever compiles fastlr's kernels, which are then kept on disk.")
    fastlr.LogisticRegression().fit(X_train, y_train)

    models = {
        "fastlr, defaults": fastlr.LogisticRegression(),
        "scikit-learn, defaults": linear_model.LogisticRegression(),
        "scikit-learn, newton-cg": linear_model.LogisticRegression(solver="newton-cg", tol=1e-6),
    }
    print(f"\n{'':24}{'seconds':>8}{'objective':>14}{'held-out accuracy':>20}")
    for name, model in models.items():
        seconds, note = timed_fit(model, X_train, y_train)
        value, accuracy = objective(model, X_train, y_train), model.score(X_test, y_test)
        print(f"{name:24}{seconds:8.3f}{value:14.3f}{accuracy:20.4f}{note}")
    print("\nA lower objective is closer to the optimum.")


if __name__ == "__main__":
    main()
