"""`summary`, for the estimators whose loss is a likelihood."""

from typing import Any, Literal

import numpy as np
from sklearn.base import is_classifier

from fastlr.api import prepare
from fastlr.estimators.base import LinearModel
from fastlr.estimators.labels import (
    Labels,
    check_labels,
    class_factors,
    present_classes,
    require_target,
)
from fastlr.inference.covariance import summarize
from fastlr.inference.summary import Summary
from fastlr.runtime.docstrings import documented
from fastlr.runtime.types import Array
from fastlr.validation.options import Task
from fastlr.validation.values import check_weights, densified

_PENALIZED = (
    "the fit is penalized, which biases the coefficients towards zero. For inference, fit {} to "
    "features that were chosen without looking at these rows."
)
_ONE_CLASS = "only one class has weight."
_CONSTRAINED = "positive=True constrains the coefficients, so their errors are not normal."


class Summarized(LinearModel):
    fit_intercept: bool
    classes_: Array  # of a classifier, as is `class_weight`
    class_weight: Any

    @documented()
    def summary(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        cov: Literal["auto", "model", "robust"] = "auto",
        *,
        level: float = 0.95,
        feature_names: Any = None,
    ) -> Summary:
        """Return the coefficients with their standard errors, p-values and confidence intervals.

        Figures that would be invalid, as for a penalised fit, are NaN, and `notes` says why.

        Parameters
        ----------
        y : array of shape (n_samples,)
            The targets. Pass X, y, `sample_weight` and `offset` as they were given to `fit`.
        cov : {"auto", "model", "robust"}
            The inverse of the information matrix, or White's sandwich (HC0). "auto" takes the
            first if the weights are counts, and the second for class weights or fractional ones.
        level : float
            The confidence of the intervals.
        feature_names : list of str
            None takes `feature_names_`, or else x0, x1 and so on.

        Returns
        -------
        Summary
            The table, which prints itself.
        """
        coef = self._coef_table()
        if getattr(self, "loss", None) == "hinge":
            raise ValueError(
                "summary needs a likelihood, and the hinge loss has none: use log_loss."
            )
        if coef.shape[0] > 1:
            raise ValueError(
                "summary needs a binary classifier or a regression on one target, but this model "
                f"has {coef.shape[0]} rows of coefficients. Fit one class or target at a time."
            )
        A = prepare(self._encode(X))
        self._check_width(A.shape[1])
        task = Task(A, y, "squared", sample_weight=sample_weight, offset=self._check_offset(offset))
        require_target(y)
        factors, objection = None, self._objection()
        if is_classifier(self):
            labels = self._labels(y, A.shape[0], sample_weight)
            task = task._replace(y=labels.codes, loss="logistic")
            if self.class_weight is not None:
                totals = np.bincount(labels.codes, check_weights(sample_weight, A.shape[0]))
                factors = class_factors(self.class_weight, labels.classes, totals)[labels.codes]
            objection = objection if present_classes(labels).all() else _ONE_CLASS
        return summarize(
            task,
            densified(coef)[0],
            float(np.ravel(self.intercept_)[0]) if self.fit_intercept else None,
            self._feature_names(feature_names, A.shape[1]),
            class_factors=factors,
            objection=objection,
            converged=getattr(self, "converged_", True),
            cov=cov,
            level=level,
            n_jobs=getattr(self, "n_jobs", None),
        )

    def _objection(self) -> str | None:
        factors = getattr(self, "penalty_factor", None)
        if self._is_penalized() and (factors is None or np.any(factors)):
            plain = "LogisticRegression(C=np.inf)" if is_classifier(self) else "LinearRegression()"
            return _PENALIZED.format(plain)
        return _CONSTRAINED if getattr(self, "positive", False) else None

    def _labels(self, y: Any, n_rows: int, sample_weight: Any) -> Labels:
        labels = check_labels(y, n_rows, sample_weight, self.class_weight)
        found, fitted = labels.classes.tolist(), np.asarray(self.classes_).tolist()
        if found != fitted:
            raise ValueError(f"y has the classes {found[:10]}, but the model {fitted}.")
        return labels

    def _feature_names(self, given: Any, n_features: int) -> list[str]:
        names = getattr(self, "feature_names_", None) if given is None else given
        if names is None:
            return [f"x{j}" for j in range(n_features)]
        if len(names) != n_features:
            raise ValueError(f"feature_names has {len(names)} names for {n_features} features.")
        return [str(name) for name in names]
