"""What every estimator shares: its fitted state, prediction and pickling.

A `fit` works on local variables and ends with `_commit`, so a failure leaves no trace.
"""

import copy
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from fastlr.estimators.names import check_names, column_names
from fastlr.estimators.prediction import linear_scores, probabilities, votes
from fastlr.runtime.types import Array
from fastlr.validation.blocks import is_dask
from fastlr.validation.matrix import check_operand
from fastlr.validation.values import check_offset

PICKLE_FORMAT = 1  # raise it when older code would misread the attributes


def describe_features(X: Any, n_features: int) -> dict[str, Any]:
    """Return `n_features_in_`, and `feature_names_in_` if X names its columns."""
    names = column_names(X)
    return {"n_features_in_": n_features} | ({} if names is None else {"feature_names_in_": names})


class LinearModel(BaseEstimator):
    """A model whose scores are `X @ coef_.T + intercept_`, whoever set those attributes.

    A public subclass sets `__module__ = "fastlr"`, so that pickles do not name its file.
    """

    coef_: Any
    intercept_: Any

    def _commit(self, **attributes: Any) -> Self:
        """Replace all fitted attributes in one step."""
        kept = {k: v for k, v in vars(self).items() if k.startswith("_") or not k.endswith("_")}
        self.__dict__ = kept | attributes
        return self

    def _require_fitted(self) -> None:
        if not hasattr(self, "coef_"):
            name = type(self).__name__
            raise NotFittedError(f"This {name} instance is not fitted yet. Call 'fit' first.")

    def _coef_table(self) -> Any:
        """Return `coef_` with a row for each score."""
        self._require_fitted()
        coef = self.coef_ if sp.issparse(self.coef_) else np.asarray(self.coef_)
        return coef if coef.ndim == 2 else coef.reshape(1, -1)

    def _check_names(self, X: Any) -> None:
        check_names(column_names(X), getattr(self, "feature_names_in_", None), type(self).__name__)

    def _check_width(self, n_features: int) -> None:
        if n_features != (expected := self._coef_table().shape[1]):
            raise ValueError(
                f"X has {n_features} features, but {type(self).__name__} is expecting "
                f"{expected} features as input."
            )

    def _scores(self, X: Any, offset: Any = None) -> Array:
        """Return a table with a column for each row of `coef_`."""
        coef = self._coef_table()
        self._check_names(X)
        X = check_operand(X)
        self._check_width(X.shape[1])
        scores = linear_scores(X, coef, self.intercept_, getattr(self, "n_jobs", None))
        if offset is not None:
            scores += check_offset(offset, *scores.shape)
        return scores

    def _lazily(self, method: str, X: Any, offset: Any, **options: Any) -> Any:
        """Return a Dask array that calls a method of today's model on each block of rows."""
        from fastlr.estimators.cluster import map_rows

        n_features = self._coef_table().shape[1]
        self._check_names(X)
        if not np.isnan(X.shape[-1]) and X.ndim == 2:
            self._check_width(X.shape[1])
        model = copy.deepcopy(self)
        model.__dict__.pop("feature_names_in_", None)
        model.n_jobs = 1  # Dask gives each task one core
        return map_rows(partial(getattr(model, method), **options), X, offset, n_features)

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which saves memory when most of it is zero."""
        self.coef_ = sp.csr_matrix(self._coef_table())
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        if sp.issparse(self._coef_table()):
            self.coef_ = self.coef_.toarray(order="F")
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fastlr_format": PICKLE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (found := state.get("_fastlr_format", PICKLE_FORMAT)) > PICKLE_FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was saved by a newer fastlr, in format {found}. "
                f"This version reads formats up to {PICKLE_FORMAT}: upgrade it to load the model."
            )
        self.__dict__.update(state)
        self.__dict__.pop("_fastlr_format", None)


class LinearRegressor(RegressorMixin, LinearModel):
    def predict(self, X: Any, offset: Any = None) -> Array:
        """Return `X @ coef_.T + intercept_ + offset`."""
        if is_dask(X):
            return self._lazily("predict", X, offset)
        scores = self._scores(X, offset)
        single = scores.shape[1] == 1 if sp.issparse(self.coef_) else np.ndim(self.coef_) == 1
        return scores[:, 0] if single else scores

    def densify(self) -> Self:
        """Store `coef_` as an array again: a vector, for one target."""
        if sp.issparse(coef := self._coef_table()) and coef.shape[0] == 1:
            self.coef_ = coef.toarray()[0]
        return super().densify()


class LinearClassifier(ClassifierMixin, LinearModel):
    classes_: Array

    def _scheme(self) -> str:
        """How to read several scores: "ovr", "multinomial", "ovo" or "multilabel"."""
        return "ovr"

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """Return a score for each class, or with two classes the score of the second."""
        if is_dask(X):
            return self._lazily("decision_function", X, offset)
        if self._scheme() != "ovo" or self._coef_table().shape[0] == 1:
            scores = self._scores(X, offset)
            return scores[:, 0] if scores.shape[1] == 1 else scores
        scores, n_classes = self._scores(X), len(self.classes_)
        if offset is not None:
            offsets = check_offset(offset, len(scores), n_classes)
            firsts, seconds = np.triu_indices(n_classes, 1)
            scores += offsets[:, seconds] - offsets[:, firsts]
        return votes(scores, n_classes)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """Return the best class of each row, or for a multi-label model a table of 0 and 1."""
        if is_dask(X):
            return self._lazily("predict", X, offset)
        scores = self.decision_function(X, offset)
        if self._scheme() == "multilabel":
            return (scores > 0).astype(int)
        best = (scores > 0).view(np.uint8) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_).take(best)


class ProbabilisticClassifier(LinearClassifier):
    def _has_probabilities(self) -> bool:
        """Raise an AttributeError that says why, if the parameters rule probabilities out."""
        return True

    @available_if(lambda self: self._has_probabilities())
    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """Return the probability of each class in `classes_`, or of each label."""
        return self._probabilities(X, offset)

    @available_if(lambda self: self._has_probabilities())
    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """Return the logarithm of `predict_proba`, finite even where that rounds to zero."""
        return self._probabilities(X, offset, log=True)

    def _probabilities(self, X: Any, offset: Any, log: bool = False) -> Array:
        if is_dask(X):
            return self._lazily("_probabilities", X, offset, log=log)
        return probabilities(self._scores(X, offset), self._scheme(), log)
