"""The sweep's inputs: each size of data, in each form in which users hold it."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfVectorizer

from bench.data import measurements, planted_target, word_counts

# Rows, sparse columns, words in a row and dense columns.
SIZES = {
    "tiny": (200, 20, 6, 20),
    "medium": (10_000, 10_000, 40, 50),
    "large": (50_000, 100_000, 60, 100),
}


SPARSE_FORMS = {
    "csr": lambda X: X.sorted_indices(),
    "csr-unsorted": lambda X: X.copy(),  # as TfidfVectorizer left it
    "csr-float32": lambda X: X.sorted_indices().astype(np.float32),
    "csc": lambda X: X.tocsc(),
    "coo": lambda X: X.tocoo(copy=True),
}
FORMS = SPARSE_FORMS | {
    "dense-c": np.array,
    "dense-f": np.asfortranarray,
    "dense-float32": lambda X: X.astype(np.float32),
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
}


def first_rows(X, count):
    """Return so many rows, or all for None, in the form of X."""
    if count is None:
        return X
    return X.tocsr()[:count].asformat(X.format) if sp.issparse(X) else X[:count]


def vectorised_text(rng, n_rows, n_words, length):
    counts = word_counts(rng, n_rows, n_words, length)
    rows = (np.split(part, counts.indptr[1:-1]) for part in (counts.indices, counts.data))
    documents = [np.repeat(words, n.astype(int)).tolist() for words, n in zip(*rows, strict=True)]
    return TfidfVectorizer(analyzer=list).fit_transform(documents)


class Source(NamedTuple):
    size: str
    sparse: bool
    scale: float

    @cache  # noqa: B019  (there are six sources, and they last as long as the sweep)
    def matrix(self, narrow):
        """A `narrow` X suits the solvers that hold a square matrix."""
        rng = np.random.default_rng(1)
        n_rows, n_words, length, n_columns = SIZES[self.size]
        n_rows = max(200, int(n_rows * self.scale))
        if self.sparse:
            X = vectorised_text(rng, n_rows, min(n_words, 300) if narrow else n_words, length)
        else:
            X = measurements(rng, n_rows, n_columns)
        values = X.data if self.sparse else X
        values[:] = values.astype(np.float32)  # so that every form has the same optimum
        return X

    @cache  # noqa: B019
    def load(self, loss, narrow=False, n_targets=1):
        X, rng = self.matrix(narrow and self.sparse), np.random.default_rng(2)
        targets = [planted_target(rng, X, loss) for _ in range(n_targets)]
        return X, targets[0] if n_targets == 1 else np.column_stack(targets)
