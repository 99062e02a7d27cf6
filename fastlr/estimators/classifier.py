"""The fit that full-batch classifiers share: two classes, many classes or many labels."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastlr.api import prepare_anywhere
from fastlr.estimators.base import LinearClassifier, describe_features
from fastlr.estimators.labels import (
    check_indicator,
    check_labels,
    indicator_column,
    is_indicator,
    present_classes,
    row_weights,
)
from fastlr.estimators.solving import (
    fitted_attributes,
    solve_options,
    warm_starts,
    warn_of_trouble,
)
from fastlr.multifit.classes import (
    fitted_outputs,
    offset_columns,
    solve_classes,
    solve_each,
    spread_rows,
)
from fastlr.results import Fit
from fastlr.runtime.docstrings import documented
from fastlr.validation.blocks import is_dask
from fastlr.validation.options import LossName, Options, Task, none_if_zero
lazy from fastlr.estimators import cluster


class BatchClassifier(LinearClassifier):
    """A subclass says what each binary fit minimises, and how many classes are combined."""

    class_weight: Any
    sparse_coef = False

    def _objective(self) -> tuple[LossName, float, float]:
        """Return the loss for two classes, and the strengths of L1 and L2."""
        raise NotImplementedError

    def _check_scheme(self, n_classes: int) -> str:
        """Check the parameters that choose among the kinds of model, and return the kind."""
        raise NotImplementedError

    @documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model. If this raises, the model is unchanged.

        Parameters
        ----------
        y : array of shape (n_samples,) or (n_samples, n_labels)
            Class labels, or a table of 0 and 1 with a column for each label.

        Returns
        -------
        self
            The fitted model.
        """
        task, options, attributes = self._check_input(
            X, y, self._objective(), sample_weight, offset
        )
        fits, found = self._fit_targets(task, options)
        warn_of_trouble(fits, options.tol, attributes)
        return self._commit(**attributes, **found)

    def _check_input(
        self, X: Any, y: Any, objective: tuple[LossName, float, float], weights: Any, offset: Any
    ) -> tuple[Task, Options, dict[str, Any]]:
        """Return what to solve and how, and the attributes that describe the input."""
        options, offset = solve_options(self), none_if_zero(offset)
        X = self._encode_for_fit(X)
        A, y, weights, offset = prepare_anywhere(X, y, weights, offset)
        attributes = describe_features(X, A.shape[1]) | {"requires_offset_": offset is not None}
        return Task(A, y, *objective, weights, offset), options, attributes

    def _fit_targets(self, task: Task, options: Options) -> tuple[list[Fit], dict[str, Any]]:
        is_multilabel = not (task.A.on_cluster and is_dask(task.y)) and is_indicator(task.y)
        return (self._fit_labels if is_multilabel else self._fit_classes)(task, options)

    def _fit_classes(self, task: Task, options: Options) -> tuple[list[Fit], dict[str, Any]]:
        A = task.A
        if A.on_cluster and is_dask(task.y):
            labels = cluster.check_labels(A, task.y, task.sample_weight, self.class_weight)
        else:
            labels = check_labels(task.y, A.shape[0], task.sample_weight, self.class_weight)
        scheme, present = self._check_scheme(len(labels.classes)), present_classes(labels)
        task = task._replace(
            y=labels.codes,
            loss="softmax" if scheme == "multinomial" else task.loss,
            sample_weight=labels.weights,
        )
        fitted, constants = fitted_outputs(present, scheme)
        n_fits = 1 if scheme == "multinomial" else int(np.count_nonzero(fitted))
        starts = warm_starts(self, fitted, A.shape[1], n_fits)
        fits = solve_classes(task, present, scheme, options, starts, self.sparse_coef)
        attributes = fitted_attributes(fits)
        if not fitted.all():
            coef = spread_rows(attributes["coef_"], fitted, A.shape[1], self.sparse_coef)
            constants[fitted] = attributes["intercept_"]
            attributes |= {"coef_": coef, "intercept_": constants}
        return fits, attributes | {"classes_": labels.classes, "multi_class_": scheme}

    def _fit_labels(self, task: Task, options: Options) -> tuple[list[Fit], dict[str, Any]]:
        self._check_scheme(2)
        table = check_indicator(task.y, task.A.shape[0])
        n_labels = table.shape[1]
        one_label = label_tasks(task, table, self.class_weight)
        starts = warm_starts(self, np.ones(n_labels, bool), task.A.shape[1], n_labels)
        fits = solve_each(task.A, n_labels, one_label, options, starts, self.sparse_coef)
        kind = {"classes_": np.arange(n_labels), "multi_class_": "multilabel"}
        return fits, fitted_attributes(fits) | kind

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def label_tasks(task: Task, table: Any, class_weight: Any) -> Callable[[int], Task]:
    """Return a function that gives the task of each label in a table from `check_indicator`."""
    offsets = offset_columns(task, table.shape[1])

    def one_label(k: int) -> Task:
        codes = indicator_column(table, k)
        weights = row_weights(np.arange(2), codes, task.sample_weight, class_weight)
        return task._replace(y=codes, sample_weight=weights, offset=offsets[k])

    return one_label
