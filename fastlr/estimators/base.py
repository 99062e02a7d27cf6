"""What every model shares: how it reads X, and prediction.

A `fit` works on local variables and ends with `_commit`, so a failure leaves no trace.
"""

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if

from fastlr.estimators.names import check_names, column_names, describe_encoding
from fastlr.estimators.prediction import linear_scores, probabilities, votes
from fastlr.estimators.sparse_coef import pruned
from fastlr.estimators.stored import StoredEstimator
from fastlr.estimators.top_k import TopK
from fastlr.frames.prepared import PreparedFrame, numbers_of_records, table_to_encode
from fastlr.multifit.classes import pair_offsets
from fastlr.runtime.docstrings import documented
from fastlr.runtime.types import Array
from fastlr.validation.blocks import is_dask
from fastlr.validation.frames import is_records
from fastlr.validation.matrix import check_matrix, check_operand
from fastlr.validation.options import none_if_zero
from fastlr.validation.values import check_number, check_offset
lazy from fastlr.dask.prediction import Predictor, map_rows
lazy from fastlr.estimators.cluster import METRICS

_OFFSET_NEEDED = (
    "This {} was fitted with an offset, so it needs one to predict or score. Pass the offset of "
    "these rows, or offset=0 for none. Within scikit-learn's searches and cross-validation, call "
    "sklearn.set_config(enable_metadata_routing=True) and leave `scoring` unset, or use fastlr's "
    "own CV estimators, which give the offset to any scorer."
)


def describe_features(X: Any, n_features: int) -> dict[str, Any]:
    """Return `n_features_in_`, and `feature_names_in_` if X names its columns."""
    if isinstance(X, PreparedFrame):
        return describe_encoding(X.encoding)
    names = column_names(X)
    return {"n_features_in_": n_features} | ({} if names is None else {"feature_names_in_": names})


def _as_keyword(offset: Any) -> dict[str, Any]:
    """Pass an offset on only if there is one, since a subclass's method may not take it."""
    return {} if offset is None else {"offset": offset}


class LinearModel(StoredEstimator):
    """A model whose scores are `X @ coef_.T + intercept_`, whoever set those attributes."""

    coef_: Any
    intercept_: Any
    fit_intercept: bool
    feature_names_in_: Array
    bounds: Any = None  # Models of format 1 lack it.
    requires_offset_: bool  # Models of format 1, and those built by hand, lack it.
    predict: Callable[..., Array]
    _bound_offset: Any = None  # See `_with_offset`.

    # With metadata routing on, scikit-learn hands `offset` to every method that needs it.
    __metadata_request__fit: ClassVar = {"offset": True}
    __metadata_request__predict: ClassVar = {"offset": True}
    __metadata_request__score: ClassVar = {"offset": True}

    @property
    def feature_names_(self) -> Array:
        """A name for each column of `coef_`, if the model was fitted to a data frame."""
        if self._encoding:
            return self._encoding.names()
        if not hasattr(self, "feature_names_in_"):
            raise AttributeError("feature_names_ exists after a fit to a frame with named columns.")
        return np.array(self.feature_names_in_)

    def _encode_for_fit(self, X: Any, stream: bool = False) -> Any:
        """Return a `PreparedFrame` if X has strings or categories, and any other X as it is."""
        if (table := table_to_encode(X)) is None:
            return X
        factors = getattr(self, "penalty_factor", None) if self._is_penalized() else 0
        return PreparedFrame(table, factors, self.fit_intercept, stream)

    def _encode(self, X: Any) -> Any:
        """Check the names of X, and return it with a column for each column of `coef_`."""
        if self._encoding:
            return self._encoding.transform(X)
        names = getattr(self, "feature_names_in_", None)
        if names is not None and is_records(X):
            return numbers_of_records(X, list(names))
        check_names(column_names(X), names, type(self).__name__)
        return X

    def _categorical_terms(self) -> dict[Any, slice]:
        """Return the columns of `coef_` that belong to each categorical column, by its label."""
        return self._encoding.categorical_terms() if self._encoding else {}

    def _is_penalized(self) -> bool:
        """True unless a subclass knows better. A search among penalties counts as one."""
        return True

    def _require_fitted(self) -> None:
        if not hasattr(self, "coef_"):
            name = type(self).__name__
            raise NotFittedError(f"This {name} instance is not fitted yet. Call 'fit' first.")

    def _coef_table(self) -> Any:
        """Return `coef_` with a row for each output."""
        self._require_fitted()
        coef = self.coef_
        if type(coef) is not np.ndarray and not sp.issparse(coef):
            coef = np.asarray(coef)
        return coef if coef.ndim == 2 else coef.reshape(1, -1)

    def _check_width(self, n_features: int) -> None:
        if n_features != (expected := self._coef_table().shape[1]):
            raise ValueError(
                f"X has {n_features} features, but {type(self).__name__} is expecting "
                f"{expected} features as input."
            )

    def _check_offset(self, offset: Any) -> Any:
        """Return the offset to add, or None. A model that was fitted with one must be given one."""
        if offset is None:
            offset = self._bound_offset
        if offset is None and getattr(self, "requires_offset_", False):
            raise ValueError(_OFFSET_NEEDED.format(type(self).__name__))
        return none_if_zero(offset)

    def _with_offset(self, offset: Any) -> Self:
        """Return a copy whose methods default to this offset, for scorers, which pass only X."""
        model = copy.copy(self)
        model._bound_offset = offset
        return model

    def _scores(self, X: Any, offset: Any = None) -> Array:
        """Return the linear predictor, with a column for each row of `coef_`."""
        coef = self._coef_table()
        X = self._encode(X)
        operand = check_operand(X)
        if operand.shape[1] != coef.shape[1]:
            self._check_width(operand.shape[1])
        try:
            scores = linear_scores(operand, coef, self.intercept_, getattr(self, "n_jobs", None))
        except ValueError:
            check_matrix(X)  # Only X itself can name the column that is at fault.
            raise
        if offset is not None:
            scores += check_offset(offset, *scores.shape)
        return scores

    def _lazily(self, method: Callable[..., Array], X: Any, offset: Any, **options: Any) -> Any:
        """Return a Dask array that calls a method of today's model on each block of rows.

        It is the calling class's own method, or a subclass's override would be applied twice.
        """
        X, offset = self._encode(X), self._check_offset(offset)
        return map_rows(self._for_blocks(method, X, **options), X, offset)

    def _score_blocks(self, metric: str, X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
        """Return the "r2" or the "accuracy" of the predictions for a Dask X."""
        X, offset = self._encode(X), self._check_offset(offset)
        return METRICS[metric](self._for_blocks(type(self).predict, X), X, y, sample_weight, offset)

    def _for_blocks(self, method: Callable[..., Array], X: Any, **options: Any) -> Any:
        """Check an encoded Dask X, and return a method of a copy of this model for its blocks."""
        n_features = self._coef_table().shape[1]
        if not np.isnan(X.shape[-1]) and X.ndim == 2:
            self._check_width(X.shape[1])
        model = copy.deepcopy(self)
        model.__dict__.pop("feature_names_in_", None)
        model._encoding = None
        model.requires_offset_, model._bound_offset = False, None
        model.n_jobs = 1  # Dask gives each task one core.

        def predict(block: Any, offset: Any) -> Array:
            return method(model, block, **_as_keyword(offset), **options)

        return Predictor(predict, n_features)

    @documented()
    def sparsify(self, threshold: float = 0.0) -> Self:
        """Store `coef_` as a sparse matrix, which saves memory when most of it is zero.

        Parameters
        ----------
        threshold : float
            Coefficients of at most this size become zero. Above 0 the model is then no longer the
            optimum that `converged_` and `error_` describe.

        Returns
        -------
        self
            The same model.
        """
        self.coef_ = pruned(self._coef_table(), check_number(threshold, "threshold"))
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again.

        Returns
        -------
        self
            The same model.
        """
        if sp.issparse(self._coef_table()):
            self.coef_ = self.coef_.toarray(order="F")
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearRegressor(RegressorMixin, LinearModel):
    @documented()
    def predict(self, X: Any, offset: Any = None) -> Array:
        """Predict the targets.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            `X @ coef_.T + intercept_ + offset`.
        """
        if is_dask(X):
            return self._lazily(LinearRegressor.predict, X, offset)
        scores = self._scores(X, self._check_offset(offset))
        single = np.ndim(self.coef_) == 1 or (sp.issparse(self.coef_) and scores.shape[1] == 1)
        return scores[:, 0] if single else scores

    @documented()
    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Measure the predictions for X against `y`.

        Parameters
        ----------
        y : array of shape (n_samples,) or (n_samples, n_targets)
            The true targets.

        Returns
        -------
        float
            The coefficient of determination, R^2, averaged over the targets.
        """
        if is_dask(X):
            return self._score_blocks("r2", X, y, sample_weight, offset)
        predicted = self.predict(X, **_as_keyword(offset))
        return float(r2_score(y, predicted, sample_weight=sample_weight))

    def densify(self) -> Self:
        if sp.issparse(coef := self._coef_table()) and coef.shape[0] == 1:
            self.coef_ = coef.toarray()[0]
        return super().densify()


class LinearClassifier(ClassifierMixin, LinearModel, TopK):
    classes_: Array

    __metadata_request__decision_function: ClassVar = {"offset": True}

    def _scheme(self) -> str:
        """How to read several scores: "ovr", "multinomial", "ovo" or "multilabel"."""
        return "ovr"

    @documented()
    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """Score the classes. Predictions and probabilities follow from these scores.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or (n_samples,) for two classes
            A score for each class or label. With two classes, that of the second.
        """
        if is_dask(X):
            return self._lazily(LinearClassifier.decision_function, X, offset)
        offset = self._check_offset(offset)
        if self._scheme() != "ovo" or self._coef_table().shape[0] == 1:
            scores = self._scores(X, offset)
            return scores[:, 0] if scores.shape[1] == 1 else scores
        scores, n_classes = self._scores(X), len(self.classes_)
        if offset is not None:
            offsets = check_offset(offset, len(scores), n_classes)
            scores += pair_offsets(offsets, slice(None), *np.triu_indices(n_classes, 1))
        return votes(scores, n_classes)

    @documented()
    def predict(self, X: Any, offset: Any = None) -> Array:
        """Predict the classes.

        Returns
        -------
        ndarray of shape (n_samples,), or (n_samples, n_labels) for a multi-label model
            The best class of each row, or a table of 0 and 1.
        """
        if is_dask(X):
            return self._lazily(LinearClassifier.predict, X, offset)
        scores = self.decision_function(X, **_as_keyword(offset))
        if self._scheme() == "multilabel":
            return (scores > 0).astype(int)
        best = (scores > 0).view(np.uint8) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_).take(best)

    @documented()
    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Measure the predictions for X against `y`.

        Parameters
        ----------
        y : array of shape (n_samples,) or (n_samples, n_labels)
            The true labels.

        Returns
        -------
        float
            The accuracy. A row of a multi-label model counts only if all its labels are right.
        """
        if is_dask(X):
            return self._score_blocks("accuracy", X, y, sample_weight, offset)
        predicted = self.predict(X, **_as_keyword(offset))
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))


class ProbabilisticClassifier(LinearClassifier):
    __metadata_request__predict_proba: ClassVar = {"offset": True}
    __metadata_request__predict_log_proba: ClassVar = {"offset": True}

    def _has_probabilities(self) -> bool:
        """Raise an AttributeError that says why, if the parameters rule probabilities out."""
        return True

    @available_if(lambda self: self._has_probabilities())
    @documented()
    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """Predict the probabilities of the classes.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A column for each class in `classes_`, or for each label.
        """
        return self._probabilities(X, offset)

    @available_if(lambda self: self._has_probabilities())
    @documented()
    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """Predict the logarithms of the probabilities.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The logarithm of `predict_proba`, finite even where that rounds to zero.
        """
        return self._probabilities(X, offset, log=True)

    def _probabilities(self, X: Any, offset: Any = None, log: bool = False) -> Array:
        if is_dask(X):
            return self._lazily(ProbabilisticClassifier._probabilities, X, offset, log=log)
        scores = np.asarray(self.decision_function(X, **_as_keyword(offset)), np.float64)
        return probabilities(scores, self._scheme(), log, getattr(self, "n_jobs", None))
