"""The data of a cross-validated search, and its folds."""

import numbers
import warnings
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv

from fastlr.api import prepare
from fastlr.estimators.base import describe_features
from fastlr.frames.prepared import PreparedFrame
from fastlr.multifit import cv
from fastlr.runtime.types import Array
from fastlr.validation.matrix import check_operand
from fastlr.validation.options import Task
from fastlr.validation.prepared import Prepared
from fastlr.validation.values import check_weights

DEFAULT_FOLDS = 5  # as in scikit-learn


class SplitData(ABC):
    """The checked arguments of one call of `fit`. A subclass says what its targets mean."""

    is_stratified = False
    splits: list[tuple[Array, Array]]  # the result of `split`
    matrix: Any  # the result of `check_rows`, if held-out rows are to be predicted

    # `check_data` sets these.
    y: Array
    task: Task
    classes: Array | None = None

    def __init__(self, estimator: Any, X: Any, y: Any, sample_weight: Any, offset: Any) -> None:
        if isinstance(X, Prepared):
            raise TypeError("Splitters and scorers need X itself, not the result of `prepare`.")
        self.estimator, self.X, self.sample_weight = estimator, X, sample_weight
        X = estimator._encode_for_fit(X)
        self.A = prepare(X)
        self.features = describe_features(X, self.A.shape[1])
        self.weights = check_weights(sample_weight, self.A.shape[0])
        self.check_data(y, offset)

    def check_rows(self) -> Any:
        """Return X as the matrix whose rows the folds' models predict."""
        return self.A.matrix if isinstance(self.A, PreparedFrame) else check_operand(self.X)

    @abstractmethod
    def check_data(self, y: Any, offset: Any) -> None:
        """Set `y` as splitters and scorers see it, and `task` as the solver does."""

    def can_train(self, rows: Array) -> bool:
        return bool(self.weights[rows].any())

    def task_for(self, ratio: float, weights: Array) -> Task:
        """Return the task whose penalty has a strength of 1, on rows of these sample weights."""
        return self.task._replace(l1=ratio, l2=1 - ratio, sample_weight=weights)

    def fold(self, f: int, ratio: float) -> cv.Fold:
        train, test = map(self.weights_of, self.splits[f])
        return cv.Fold(self.task_for(ratio, train), test)

    def split(self, groups: Any) -> list[tuple[Array, Array]]:
        """Return, for each fold, the rows to train on and those to hold out."""
        given, classifier = self.estimator.cv, self.is_stratified
        if groups is not None and (given is None or isinstance(given, numbers.Integral)):
            kind = StratifiedGroupKFold if classifier else GroupKFold
            given = kind(DEFAULT_FOLDS if given is None else given)
        splitter = check_cv(given, self.y, classifier=classifier)
        found = splitter.split(self.X, self.y, **{} if groups is None else {"groups": groups})
        rows = np.arange(self.A.shape[0])
        try:
            return [(rows[train], rows[test]) for train, test in found]
        except IndexError as error:
            raise ValueError(f"cv must give pairs of arrays of row numbers: {error}") from None

    def usable_folds(self) -> list[int]:
        folds = [
            f
            for f, (train, test) in enumerate(self.splits)
            if self.can_train(train) and self.weights[test].any()
        ]
        n_splits, reason = len(self.splits), "no weight on one side of the split"
        if self.classes is not None:
            reason += ", or a single class to train on"
        if not folds:
            raise ValueError(f"cv gives no usable fold: each of its {n_splits} has {reason}.")
        if n_left_out := n_splits - len(folds):
            message = f"{n_left_out} of {n_splits} folds are left out, for {reason}."
            warnings.warn(message, stacklevel=4)
        return folds

    def weights_of(self, rows: Array) -> Array:
        """Return the weights of all rows, zero but for these. A row given twice counts twice."""
        return self.weights * np.bincount(rows, minlength=len(self.weights))

    def held_out(self, rows: Array) -> tuple[Any, ...]:
        """Return X, y, the weights and the offset of those of these rows that have weight."""
        rows, offset = rows[self.weights[rows] > 0], self.task.offset
        weights = None if self.sample_weight is None else self.weights[rows]
        return self.matrix[rows], self.y[rows], weights, None if offset is None else offset[rows]
