"""Time many labels against LIBLINEAR, and measure the memory of 1,000 on hashed columns.

Each label is a word, to be predicted from a document's other words. Both sides run at their
default tolerance, on every core. LIBLINEAR is the one that scikit-learn carries.
"""

import tracemalloc

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

import fastlr
from bench.data import tfidf, word_counts
from bench.timing import best_time, stopwatch

C = 10.0
N_WORDS, N_HASHED = 30_000, 2**20


def tagged_documents(n_rows, n_labels, n_columns=N_WORDS):
    """Return hashed tf-idf rows, and labels that run from common to rare."""
    rng = np.random.default_rng(0)
    counts = word_counts(rng, n_rows, N_WORDS)
    by_frequency = np.argsort(-counts.getnnz(axis=0), kind="stable")
    words = by_frequency[np.linspace(50, 3000, n_labels).astype(int)]
    rest = sp.csr_matrix(tfidf(counts[:, np.setdiff1d(by_frequency, words)]))
    hashes = rng.choice(n_columns, N_WORDS, replace=False).astype(np.int32)
    X = sp.csr_matrix((rest.data, hashes[rest.indices], rest.indptr), (n_rows, n_columns))
    return X.sorted_indices(), (counts[:, words] > 0).astype(int)


def objective(X, Y, coef, intercept, l1_ratio):
    coef = sp.csr_array(coef)
    scores = (X @ coef.T).toarray() + intercept
    penalty = l1_ratio * abs(coef).sum() + (1 - l1_ratio) * coef.power(2).sum() / 2
    return C * np.logaddexp(0, (1 - 2 * Y.toarray()) * scores).sum() + penalty


def race(X, Y, l1_ratio):
    ours = fastlr.LogisticRegression(C=C, l1_ratio=l1_ratio, sparse_coef=bool(l1_ratio))
    ours.fit(X, Y)  # Compiling is not timed, and a few labels would not reach the shared passes.
    seconds, _ = stopwatch(ours.fit, X, Y)
    peer = LogisticRegression(C=C, l1_ratio=l1_ratio, solver="liblinear", dual=not l1_ratio)
    each_label = OneVsRestClassifier(peer, n_jobs=-1)
    each_label.fit(X, Y[:, :2])  # Nor is starting its processes.
    peer_seconds, theirs = stopwatch(each_label.fit, X, Y)
    coef = sp.vstack([sp.csr_array(each.coef_) for each in theirs.estimators_])
    intercept = np.ravel([each.intercept_ for each in theirs.estimators_])
    least = objective(X, Y, ours.coef_, ours.intercept_, l1_ratio)
    excess = objective(X, Y, coef, intercept, l1_ratio) / least - 1
    print(
        f"{Y.shape[1]} labels, l1_ratio={l1_ratio}: fastlr {seconds:.2f} s "
        f"(converged: {ours.converged_}), LIBLINEAR {peer_seconds:.2f} s "
        f"(objective {excess:+.1e} above), {peer_seconds / seconds:.1f}x"
    )


def thousand_labels(X, Y):
    model = fastlr.LogisticRegression(C=1, l1_ratio=1, sparse_coef=True, verbose=1)
    tracemalloc.start()
    model.fit(X, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    timing, _ = best_time(model.predict_top_k, X[:1], 5)
    print(
        f"{Y.shape[1]:,} L1 labels: {model.coef_.nnz:,} coefficients, {peak / 1e6:.0f} MB beyond X "
        f"at the peak; the top 5 of one row take {timing.seconds * 1e6:.0f} us"
    )


if __name__ == "__main__":
    for ratio in 0, 1:
        race(*tagged_documents(10_000, 48), ratio)
    thousand_labels(*tagged_documents(10_000, 1000, N_HASHED))
