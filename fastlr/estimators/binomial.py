"""Successes out of trials, as the proportions and weights that the logistic loss takes."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln
from sklearn.utils import _safe_indexing, indexable

from fastlr.estimators.labels import class_factors, require_target
from fastlr.runtime.types import Array
from fastlr.validation.blocks import is_dask, refuse_dask
from fastlr.validation.options import none_if_zero
from fastlr.validation.values import check_nonnegative, check_vector, check_weights


class Binomial(NamedTuple):
    """Each row's counts. A failure is of class 0, and a success of class 1."""

    failures: Array
    successes: Array

    @property
    def trials(self) -> Array:
        return self.failures + self.successes

    def proportions(self, sample_weight: Any, class_weight: Any) -> tuple[Array, Array]:
        """Return the targets and weights that give the same loss as a row for each trial."""
        counts = np.array(self) * check_weights(sample_weight, len(self.successes))
        if class_weight is not None:
            counts *= class_factors(class_weight, np.arange(2), counts.sum(axis=1))[:, None]
        weights = counts.sum(axis=0)
        return counts[1] / np.where(weights > 0, weights, 1), weights

    def as_labels(self, rows: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Return rows, labels and weights for a scorer: each of `rows` once for each outcome.

        `weights` has an entry for every row of the data.
        """
        counts = np.array([self.failures[rows], self.successes[rows]]) * weights[rows]
        labels, places = np.nonzero(counts)
        return rows[places], labels, counts[labels, places]

    def log_orderings(self) -> Array:
        """Return the logarithm of each row's binomial coefficient."""
        return gammaln(self.trials + 1) - gammaln(self.successes + 1) - gammaln(self.failures + 1)


def check_binomial(y: Any, trials: Any, n_rows: int) -> Binomial:
    require_target(y)
    if is_dask(y) or is_dask(trials):
        raise TypeError("With trials, y and trials must be in memory. Call compute() on them.")
    successes = check_vector(y, "y", n_rows)
    totals = np.full(n_rows, check_nonnegative(trials, "trials", n_rows, "rows"))
    if not totals.any():
        raise ValueError("Every row has zero trials, so there is nothing to fit.")
    if (totals != np.rint(totals)).any():
        raise ValueError("trials must hold whole numbers. Other weights go in sample_weight.")
    wrong = (successes < 0) | (successes > totals) | (successes != np.rint(successes))
    if wrong.any():
        row = wrong.argmax()
        raise ValueError(
            "With trials, y counts the successes, so it must be a whole number from 0 to trials. "
            f"Row {row} has {successes[row]:g} of {totals[row]:g}."
        )
    return Binomial(totals - successes, successes)


def rows_by_outcome(X: Any, y: Any, trials: Any, weights: Any, offset: Any) -> tuple[Any, ...]:
    """Return X, labels of 0 and 1, weights and offset that score as a row for each trial would."""
    if is_dask(X):
        refuse_dask()
    require_target(y)
    X, y = indexable(X, y)
    n_rows = np.shape(y)[0]
    binomial = check_binomial(y, trials, n_rows)
    rows, labels, weights = binomial.as_labels(np.arange(n_rows), check_weights(weights, n_rows))
    if none_if_zero(offset) is not None:
        offset = check_vector(offset, "offset", n_rows)[rows]
    return _safe_indexing(X, rows), labels, weights, offset
