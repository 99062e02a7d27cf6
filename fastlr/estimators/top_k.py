"""The best few classes or labels of each row, found a block of rows at a time."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlr.runtime import memory
from fastlr.runtime.docstrings import documented
from fastlr.runtime.types import Array
from fastlr.validation.blocks import is_dask, refuse_dask
from fastlr.validation.frames import is_frame
from fastlr.validation.matrix import check_operand
from fastlr.validation.values import check_integer, check_offset

BLOCK_SCORES = 2**19  # 4 MB


class TopK:
    classes_: Array
    decision_function: Callable[..., Array]
    _require_fitted: Callable[[], None]
    _check_offset: Callable[[Any], Any]

    @documented()
    def predict_top_k(self, X: Any, k: int = 5, offset: Any = None) -> tuple[Array, Array]:
        """Find each row's best classes or labels, without a table of all their scores.

        Parameters
        ----------
        X : sparse matrix, array or data frame of shape (n_samples, n_features)
            The features.
        k : int
            How many to find. A model with fewer gives all that it has.

        Returns
        -------
        labels : ndarray of shape (n_samples, k)
            Values of `classes_`, the best first. Of equal scores the earlier class comes first.
        scores : ndarray of shape (n_samples, k)
            Their values of `decision_function`. With two classes, the first has minus that value.
        """
        self._require_fitted()
        if is_dask(X):
            refuse_dask()
        classes, offset = np.asarray(self.classes_), self._check_offset(offset)
        k = min(check_integer(k, "k", 1), len(classes))
        X = _sliceable(X)
        n_rows = X.shape[0] if sp.issparse(X) else len(X)
        height = max(BLOCK_SCORES // len(classes), 1)
        memory.require(3 * n_rows * k, f"The best {k:,} labels of this many rows")
        if offset is not None:
            is_binary = len(classes) == 2 and np.size(offset) == n_rows
            offset = check_offset(offset, n_rows, 1 if is_binary else len(classes))
        places, best = np.empty((n_rows, k), np.intp), np.empty((n_rows, k))
        for first in range(0, max(n_rows, 1), height):
            rows = slice(first, first + height)
            block = X if n_rows <= height else getattr(X, "iloc", X)[rows]
            scores = self.decision_function(block, 0 if offset is None else offset[rows])
            if scores.ndim == 1:
                scores = np.column_stack([-scores, scores])
            places[rows], best[rows] = largest(scores, k)
        return classes[places], best


def _sliceable(X: Any) -> Any:
    """Frames and lists of records stay as they are, since the model reads their names."""
    if isinstance(X, Mapping):
        return [X]
    if is_frame(X) or isinstance(X, list):
        return X
    X = check_operand(X)
    return X.tocsr() if sp.issparse(X) else X


def largest(scores: Array, k: int) -> tuple[Array, Array]:
    """Return the places and the values of each row's k largest scores, in falling order."""
    places = np.argpartition(scores, -k, axis=1)[:, -k:]
    least = np.take_along_axis(scores, places[:, :1], axis=1)
    # A partition breaks ties at random, so the rows with a tie at its edge are sorted in full.
    tied = np.count_nonzero(scores >= least, axis=1) > k
    places[tied] = np.argsort(-scores[tied], axis=1, kind="stable")[:, :k]
    values = np.take_along_axis(scores, places, axis=1)
    order = np.lexsort((places, -values))
    return np.take_along_axis(places, order, axis=1), np.take_along_axis(values, order, axis=1)
