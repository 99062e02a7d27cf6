"""`summary`, for the estimators whose loss is a likelihood."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastlr.api import prepare
from fastlr.estimators.base import LinearModel
from fastlr.estimators.labels import check_labels, require_target
from fastlr.inference.covariance import summarize
from fastlr.inference.summary import Summary
from fastlr.runtime.types import Array
from fastlr.validation.values import densified

_PENALIZED = (
    "the fit is penalized, which biases the coefficients towards zero. For inference, fit {} to "
    "features that were chosen without looking at these rows."
)
_CONSTRAINED = "positive=True constrains the coefficients, so their errors are not normal."


class Summarized(LinearModel):
    fit_intercept: bool
    classes_: Array  # of a classifier, as is `class_weight`
    class_weight: Any

    def summary(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        cov: str = "model",
        *,
        level: float = 0.95,
        feature_names: Any = None,
    ) -> Summary:
        """Return the coefficients with their standard errors, p-values and confidence intervals.

        Figures that would be invalid, as for a penalised fit, are NaN, and `notes` says why.

        Parameters
        ----------
        X, y, sample_weight, offset
            As they were given to `fit`. A weight of k counts as k observations.
        cov : {"model", "robust"}
            The inverse of the information matrix, or White's sandwich (HC0).
        level : float
            The confidence of the intervals.
        feature_names : list of str, optional
            By default `feature_names_in_`, or else x0, x1 and so on.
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
        self._check_names(X)
        A = prepare(X)
        self._check_width(A.shape[1])
        return summarize(
            A,
            densified(coef)[0],
            float(np.ravel(self.intercept_)[0]) if self.fit_intercept else None,
            self._feature_names(feature_names, A.shape[1]),
            objection=self._objection(),
            converged=getattr(self, "converged_", True),
            cov=cov,
            level=level,
            n_jobs=getattr(self, "n_jobs", None),
            offset=offset,
            **self._outcomes(y, A.shape[0], sample_weight),
        )

    def _is_penalized(self) -> bool:
        """True unless a subclass knows better. A search among penalties counts as one."""
        return True

    def _objection(self) -> str | None:
        factors = getattr(self, "penalty_factor", None)
        if self._is_penalized() and (factors is None or np.any(factors)):
            plain = "LogisticRegression(C=np.inf)" if is_classifier(self) else "LinearRegression()"
            return _PENALIZED.format(plain)
        return _CONSTRAINED if getattr(self, "positive", False) else None

    def _outcomes(self, y: Any, n_rows: int, sample_weight: Any) -> dict[str, Any]:
        require_target(y)
        if not is_classifier(self):
            return {"loss": "squared", "y": y, "sample_weight": sample_weight}
        fitted = np.asarray(self.classes_).tolist()
        classes, codes, weights = check_labels(y, n_rows, sample_weight, self.class_weight)
        if classes.tolist() != fitted:
            raise ValueError(f"y has the classes {classes[:10].tolist()}, but the model {fitted}.")
        return {"loss": "logistic", "y": codes, "sample_weight": weights}

    def _feature_names(self, given: Any, n_features: int) -> list[str]:
        names = getattr(self, "feature_names_in_", None) if given is None else given
        if names is None:
            return [f"x{j}" for j in range(n_features)]
        if len(names) != n_features:
            raise ValueError(f"feature_names has {len(names)} names for {n_features} features.")
        return [str(name) for name in names]
