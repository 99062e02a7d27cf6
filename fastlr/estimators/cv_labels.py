"""The search of `LogisticRegressionCV` for a multi-label y. All labels share one penalty."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlr.estimators.classifier import label_tasks
from fastlr.estimators.cv_classes import ClassifierSearch
from fastlr.estimators.labels import check_indicator, indicator_column
from fastlr.estimators.prediction import linear_scores
from fastlr.estimators.search import KEPT_COEFFICIENTS, Search
from fastlr.multifit.classes import CERTAIN, solve_each, spread_rows
from fastlr.multifit.solution import PackedFit, stack
from fastlr.results import Fit
from fastlr.runtime.types import Array
from fastlr.validation.options import Task
from fastlr.validation.values import check_offset

LABELS_AT_ONCE = 64  # whose held-out scores are in memory


class LabelSearch(ClassifierSearch):
    """Here the labels of one fold are solved together, and the folds take turns."""

    y: Any
    is_stratified = False

    def check_data(self, y: Any, offset: Any) -> None:
        n_rows = self.A.shape[0]
        self.estimator._check_scheme(2)
        self.table = check_indicator(y, n_rows)
        self.y, self.matrix = self.table.tocsr(), self.check_rows()
        self.classes, self.scheme = np.arange(self.table.shape[1]), "multilabel"
        offset = None if offset is None else check_offset(offset, *self.table.shape)
        # The most even label stands for all in judging the scales of the columns.
        even = np.abs(self.weights @ self.table - self.weights.sum() / 2).argmin()
        self.task = Task(self.A, indicator_column(self.table, even), "logistic", offset=offset)

    def task_for(self, ratio: float, weights: Array) -> Task:
        return Search.task_for(self, ratio, weights)._replace(offset=None)

    def can_train(self, rows: Array) -> bool:
        return bool(self._constants(rows)[0].any())

    def _constants(self, rows: Array) -> tuple[Array, Array]:
        """Return which labels vary on these rows, and the intercepts that the others keep."""
        weighted = (self.weights_of(rows) > 0).astype(float)
        counts = weighted @ self.table
        return (counts > 0) & (counts < weighted.sum()), np.where(counts > 0, CERTAIN, -CERTAIN)

    @contextmanager
    def open_folds(self) -> Iterator[Callable[[Array], None]]:
        last: dict[tuple[int, int], list[Fit] | None] = {}
        room = KEPT_COEFFICIENTS / (len(self.folds) * len(self.ratios))

        def fit_places(places: Array) -> None:
            for k in places:
                for f in self.folds:
                    for r in range(len(self.ratios)):
                        fits = self._fit_fold(f, r, k, last.get((f, r)))
                        last[f, r] = fits if sum(fit.coef.size for fit in fits) <= room else None

        yield fit_places

    def _fit_fold(self, f: int, r: int, k: int, starts: list[Fit] | None) -> list[Fit]:
        """Record one trial. A label that is constant in training says nothing of the penalty."""
        train, test = self.splits[f]
        varies, intercept = self._constants(train)
        labels, C, ratio = np.flatnonzero(varies), self.grid[r, k], self.ratios[r]
        weights = self.weights_of(train)
        task = self.task._replace(l1=ratio / C, l2=(1 - ratio) / C, sample_weight=weights)
        one_label = label_tasks(task, self.table, self.estimator.class_weight)
        quiet = replace(self.options, verbose=0)
        fits = solve_each(self.A, len(labels), lambda n: one_label(labels[n]), quiet, starts, True)
        rows = sp.vstack([fit.coef for fit in fits], "csr")
        coef = spread_rows(rows, varies, self.A.shape[1], sparse=True)
        intercept[varies] = [fit.intercept for fit in fits]
        worst = max(fits, key=lambda fit: (not fit.converged, fit.error))
        rest = replace(worst, coef=np.empty(0), intercept=intercept)
        packed = PackedFit(rest, np.diff(coef.indptr), coef.indices, coef.data)
        self.record(f, r, k, packed, self._loss(coef, intercept, labels, test))
        return fits

    def _loss(self, coef: Any, intercept: Array, labels: Array, rows: Array) -> float:
        """Return the mean log loss of these labels on these rows."""
        X, offset, total = self.matrix[rows], self.task.offset, 0.0
        for some in np.split(labels, range(LABELS_AT_ONCE, len(labels), LABELS_AT_ONCE)):
            scores = linear_scores(X, coef[some], intercept[some], self.options.n_jobs)
            if offset is not None:
                scores += offset[np.ix_(rows, some)]
            signs = 1 - 2 * self.table[:, some][rows].toarray()
            total += np.average(np.logaddexp(0, signs * scores), 0, self.weights[rows]).sum()
        return total / len(labels)

    def held_out(self, rows: Array) -> tuple[Any, ...]:
        X, y, weights, offset = super().held_out(rows)
        return X, y.toarray().astype(int), weights, offset  # Many metrics refuse a sparse y.

    def mean_of(self, fits: list[PackedFit]) -> dict[str, Any]:
        coef = sum(stack([fit], self.A.shape[1]) / len(fits) for fit in fits)
        intercepts = np.array([fit.rest.intercept for fit in fits])
        # A label's intercept comes from the folds in which it varies, if there are any.
        fitted = np.ma.masked_where(np.abs(intercepts) == CERTAIN, intercepts).mean(axis=0)
        return {
            "coef_": sp.csr_matrix(coef),
            "intercept_": fitted.filled(intercepts.mean(axis=0)),
            "classes_": self.classes,
            "multi_class_": self.scheme,
        }
