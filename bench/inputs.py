"""The sweep's inputs: each size of data, in each form in which users hold it."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl

from bench.data import measurements, planted_target, tfidf, word_counts

# Rows, sparse columns, words in a row and dense columns.
SIZES = {
    "tiny": (200, 20, 6, 20),
    "medium": (10_000, 10_000, 40, 50),
    "large": (100_000, 200_000, 60, 100),
}


def unsorted(X):
    """Return X with each row's columns out of order, as `TfidfVectorizer` leaves them."""
    rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
    order = np.argsort(rows + np.random.default_rng(0).random(X.nnz))
    return type(X)((X.data[order], X.indices[order], X.indptr.copy()), shape=X.shape)


SPARSE_FORMS = {
    "csr": lambda X: X.copy(),
    "csr-unsorted": unsorted,
    "csr-float32": lambda X: X.astype(np.float32),
    "csc": lambda X: X.tocsc(),
}
FORMS = SPARSE_FORMS | {
    "dense-c": np.array,
    "dense-f": np.asfortranarray,
    "dense-float32": lambda X: X.astype(np.float32),
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
}


class Source(NamedTuple):
    size: str
    sparse: bool
    scale: float

    @cache  # noqa: B019  (there are six sources, and they last as long as the sweep)
    def load(self, loss, narrow=False):
        """Return X and y. A `narrow` X suits the solvers that hold a square matrix."""
        rng = np.random.default_rng(1)
        n_rows, n_words, length, n_columns = SIZES[self.size]
        n_rows = max(200, int(n_rows * self.scale))
        if self.sparse:
            X = tfidf(word_counts(rng, n_rows, min(n_words, 300) if narrow else n_words, length))
        else:
            X = measurements(rng, n_rows, n_columns)
        X = X.astype(np.float32).astype(np.float64)  # so that every form has the same optimum
        return X, planted_target(rng, X, loss)
