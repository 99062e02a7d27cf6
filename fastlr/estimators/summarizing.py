"""`summary`, for the estimators whose loss is a likelihood."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier

from fastlr.api import prepare
from fastlr.estimators.base import LinearModel
from fastlr.estimators.binomial import check_binomial
from fastlr.estimators.labels import check_labels, require_target
from fastlr.inference.analysis import Estimate, summarize
from fastlr.inference.sandwich import CovType
from fastlr.inference.summary import Summary
from fastlr.inference.weights import Response, WeightType
from fastlr.runtime.docstrings import documented
from fastlr.runtime.types import Array
from fastlr.validation.options import LossName, Task
from fastlr.validation.values import check_weights, densified

_PENALIZED = (
    "the fit is penalized, which biases the coefficients towards zero. For inference, fit {} to "
    "features that were chosen without looking at these rows."
)
_ONE_CLASS = "only one class has weight."
_CONSTRAINED = "{} constrains the coefficients, so their errors are not normal."


class Summarized(LinearModel):
    fit_intercept: bool
    classes_: Array  # of a classifier, as is `class_weight`
    class_weight: Any
    _loss_name: ClassVar[LossName] = "squared"  # of a regressor
    _unpenalized: ClassVar[str] = "LinearRegression()"

    @documented()
    def summary(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        cov: CovType = "auto",
        *,
        groups: Any = None,
        weight_type: WeightType = "auto",
        trials: Any = None,
        level: float = 0.95,
        feature_names: Any = None,
        max_rows: int | None = 40,
    ) -> Summary:
        """Return the coefficients with their standard errors, p-values and confidence intervals.

        Figures that would be invalid, as for a penalised fit, are NaN, and `notes` says why.

        Parameters
        ----------
        y : array of shape (n_samples,)
            The targets. Pass X, y, `sample_weight` and `offset` as they were given to `fit`.
        cov : {"auto", "model", "robust", "HC0", "HC1", "HC3", "cluster"}
            The inverse of the information matrix, or a sandwich. "robust" is "HC0". "auto" is
            "cluster" with `groups`, "HC0" with sampling or class weights, and else "model".
        groups : array of shape (n_samples,)
            Each row's cluster. Rows of one cluster may depend on each other.
        weight_type : {"auto", "frequency", "sampling", "precision"}
            Whether `sample_weight` counts copies of a row, or is the inverse of its chance of
            being sampled, or of its variance. "auto" takes whole numbers as frequencies, and
            others as sampling weights unless `cov` is "model".
        trials : int or array of shape (n_samples,)
            As given to a classifier's `fit`.
        level : float
            The confidence of the intervals.
        feature_names : list of str
            None takes `feature_names_`, or else x0, x1 and so on.
        max_rows : int
            The most terms to print or plot. None shows them all.

        Returns
        -------
        Summary
            The table, which prints itself.
        """
        coef = self._coef_table()
        self._require_likelihood()
        if coef.shape[0] > 1:
            raise ValueError(
                "summary needs a binary classifier or a regression on one target, but this model "
                f"has {coef.shape[0]} rows of coefficients. Fit one class or target at a time."
            )
        A = prepare(self._encode(X))
        self._check_width(A.shape[1])
        task = Task(A, y, self._loss_name, 0.0, 0.0, sample_weight, self._check_offset(offset))
        require_target(y)
        objection = self._objection()
        if is_classifier(self):
            task, response = self._class_targets(task, trials)
            if not (task.sample_weight @ task.y and task.sample_weight @ (1 - task.y)):
                objection = _ONE_CLASS
        elif trials is None:
            task = task._replace(sample_weight=check_weights(sample_weight, A.shape[0]))
            response = Response(sample_weight)
        else:
            raise ValueError(f"trials are for a classifier, not for {type(self).__name__}.")
        estimate = Estimate(
            densified(coef)[0],
            float(np.ravel(self.intercept_)[0]) if self.fit_intercept else None,
            self._feature_names(feature_names, A.shape[1]),
            {str(label): part for label, part in self._categorical_terms().items()},
            self._encoding.reference_levels() if self._encoding else [],
            getattr(self, "converged_", True),
            objection,
        )
        return summarize(
            estimate,
            task,
            response,
            cov=cov,
            groups=groups,
            weight_type=weight_type,
            level=level,
            max_rows=max_rows,
            n_jobs=getattr(self, "n_jobs", None),
        )

    def _require_likelihood(self) -> None:
        """Raise if the parameters choose a loss that is no likelihood."""

    def _objection(self) -> str | None:
        factors = getattr(self, "penalty_factor", None)
        if self._is_penalized() and (factors is None or np.any(factors)):
            plain = "LogisticRegression(C=np.inf)" if is_classifier(self) else self._unpenalized
            return _PENALIZED.format(plain)
        if self.bounds is not None:
            return _CONSTRAINED.format("bounds")
        return _CONSTRAINED.format("positive=True") if getattr(self, "positive", False) else None

    def _class_targets(self, task: Task, trials: Any) -> tuple[Task, Response]:
        """Return the logistic task, with the weights of the fit, and what its rows observed."""
        n_rows, given = task.A.shape[0], task.sample_weight
        fitted = np.asarray(self.classes_).tolist()
        if trials is None:
            labels = check_labels(task.y, n_rows, given, self.class_weight)
            found, y = labels.classes.tolist(), labels.codes
            weights = check_weights(labels.weights, n_rows)
            unweighted = check_weights(given, n_rows)
            response = Response(given, fitted[1], y)
        else:
            binomial, found = check_binomial(task.y, trials, n_rows), [0, 1]
            y, weights = binomial.proportions(given, self.class_weight)
            _, unweighted = binomial.proportions(given, None)
            counts = binomial.successes, binomial.trials, binomial.log_orderings()
            response = Response(given, fitted[1], *counts)
        if found != fitted:
            raise ValueError(f"y has the classes {found[:10]}, but the model {fitted}.")
        response = response._replace(class_weighted=not np.array_equal(weights, unweighted))
        return task._replace(y=y, loss="logistic", sample_weight=weights), response

    def _feature_names(self, given: Any, n_features: int) -> list[str]:
        names = getattr(self, "feature_names_", None) if given is None else given
        if names is None:
            return [f"x{j}" for j in range(n_features)]
        if len(names) != n_features:
            raise ValueError(f"feature_names has {len(names)} names for {n_features} features.")
        return [str(name) for name in names]
