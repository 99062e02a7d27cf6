"""Fitted models as scikit-learn's own estimators, which predict without fastlr or Numba."""

import copy
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV, _CalibratedClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import LabelBinarizer, OneHotEncoder
from sklearn.utils.validation import check_is_fitted

from fastlr.estimators.base import LinearClassifier, LinearModel
from fastlr.estimators.encoder import FrameEncoder
from fastlr.estimators.export_encoding import column_transformer, refuse
from fastlr.estimators.logistic import LogisticClassifier, LogisticRegression
from fastlr.estimators.stored import StoredEstimator
from fastlr.estimators.svm import LinearSVC
from fastlr.runtime.docstrings import documented
from fastlr.runtime.types import Array
from fastlr.validation.options import none_if_zero

# These only call the predict methods of the estimators that they hold.
_WRAPPERS = (
    Pipeline,
    CalibratedClassifierCV,
    _CalibratedClassifier,
    TunedThresholdClassifierCV,
    FixedThresholdClassifier,
    FrozenEstimator,
)
# The parameters that describe the model. Those of the solver would mean something else there.
_SHARED = ("fit_intercept", "positive", "class_weight", "loss", "penalty", "alpha", "C", "l1_ratio")


@documented()
def to_sklearn(model: Any, *, offset: Literal[0] | None = None) -> Any:
    """Return the fitted scikit-learn estimator that predicts as `model` does, sharing no memory.

    A cross-validated model becomes the plain one with the chosen penalty. `multi_class="ovr"` and
    multi-label models become a `OneVsRestClassifier`, and `"ovo"` a `OneVsOneClassifier`. A sparse
    `coef_` stays sparse wherever scikit-learn's class has `sparsify`.

    A `FrameEncoder` becomes a `ColumnTransformer`, and a model of a frame's strings or categories
    becomes a `Pipeline` that starts with one. These need pandas. Crosses, bins and hashing are
    refused, since scikit-learn has nothing that equals them.

    Parameters
    ----------
    model : fitted estimator
        One of fastlr's, or a `Pipeline`, `CalibratedClassifierCV`, `TunedThresholdClassifierCV`,
        `FixedThresholdClassifier` or `FrozenEstimator` that holds some.
    offset : 0
        scikit-learn's models take no offset, so a model that was fitted with one is refused.
        Pass 0 to export it all the same, to predict as with `offset=0`.

    Returns
    -------
    estimator
        Its pickle loads where fastlr and Numba are not installed.

    Examples
    --------
    >>> model = fastlr.Ridge(alpha=2.0).fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0])
    >>> fastlr.to_sklearn(model).predict([[3.0]]).round(3)
    array([5.])
    """
    if none_if_zero(offset) is not None:
        raise ValueError("offset must be 0 or None, since scikit-learn's models take none.")
    if not isinstance(model, (StoredEstimator, *_WRAPPERS)):
        raise TypeError(
            "to_sklearn takes a fitted fastlr estimator, or a Pipeline, calibration or threshold "
            f"around one, not a {type(model).__name__}. Of a search, pass best_estimator_."
        )
    check_is_fitted(model)
    return _convert(model, drop_offset=offset is not None)


def _convert(part: Any, drop_offset: bool) -> Any:
    """Return a deep copy of a model or a part of one, with fastlr's estimators replaced."""
    if isinstance(part, FrameEncoder):
        # A wrapper also keeps the unfitted estimator that it cloned, which it no longer uses.
        return column_transformer(part._encoding) if part._encoding else _unfitted_encoder(part)
    if isinstance(part, LinearModel):
        if getattr(part, "requires_offset_", False) and not drop_offset:
            raise ValueError(
                f"This {type(part).__name__} was fitted with an offset, which scikit-learn's "
                "cannot take. Call to_sklearn(model, offset=0) to export it without."
            )
        if part._encoding:
            encoder = column_transformer(part._encoding)
            return Pipeline([("encoder", encoder), ("model", _export(part))])
        return _export(part) if hasattr(part, "coef_") else _counterpart(part)
    if type(part) in (list, tuple):
        return type(part)(_convert(each, drop_offset) for each in part)
    if isinstance(part, _WRAPPERS):
        wrapper = object.__new__(type(part))
        vars(wrapper).update({name: _convert(v, drop_offset) for name, v in vars(part).items()})
        return wrapper
    held = part.get_params().values() if hasattr(part, "get_params") else ()
    if any(isinstance(each, StoredEstimator) for each in held):
        raise TypeError(f"to_sklearn cannot convert an estimator inside a {type(part).__name__}.")
    return copy.deepcopy(part)


def _unfitted_encoder(encoder: FrameEncoder) -> Any:
    if encoder.hash_bits is not None:  # It may be in use without a fit.
        refuse("hash_bits")
    return OneHotEncoder(handle_unknown="ignore")


def _export(model: LinearModel) -> Any:
    blank, coef = _counterpart(model), model._coef_table()
    if sp.issparse(coef):
        coef = sp.csr_matrix(coef, copy=True) if hasattr(blank, "sparsify") else coef.toarray()
    n_outputs = coef.shape[0]
    features: dict[str, Any] = {"n_features_in_": coef.shape[1]}
    if hasattr(model, "feature_names_in_") and not model._encoding:
        features["feature_names_in_"] = model.feature_names_in_
    if not isinstance(model, LinearClassifier):
        is_table = isinstance(model.coef_, np.ndarray) and model.coef_.ndim > 1
        if n_outputs == 1 and not is_table and not sp.issparse(coef):
            coef = coef[0]
        if isinstance(blank, linear_model.PoissonRegressor):
            blank._base_loss = blank._get_loss()  # Its `fit` sets this, and `predict` needs it.
        return _fill(blank, coef_=coef, intercept_=model.intercept_, **features)

    intercept, classes = np.full(n_outputs, model.intercept_), np.asarray(model.classes_)
    native = "multinomial" if isinstance(model, LogisticClassifier) else "ovr"
    if n_outputs > 1 and model._scheme() != native:
        return _ensemble(model._scheme(), blank, coef, intercept, classes, features)
    return _fill(blank, coef_=coef, intercept_=intercept, classes_=classes, **features)


def _counterpart(model: LinearModel) -> Any:
    """Return the unfitted estimator of the same name and penalty."""
    public = next(kind for kind in type(model).__mro__ if kind.__module__ == "fastlr")
    home = svm if public is LinearSVC else linear_model
    blank = getattr(home, public.__name__.removesuffix("CV"))()
    defaults, own = blank.get_params(), vars(model)
    found = {name: own.get(f"{name}_", own.get(name, defaults.get(name))) for name in _SHARED}
    if isinstance(model, LogisticRegression) or hasattr(model, "C_"):
        found |= _logistic_penalty(model, defaults)
    return clone(blank.set_params(**{name: found[name] for name in found if name in defaults}))


def _logistic_penalty(model: Any, defaults: dict[str, Any]) -> dict[str, Any]:
    """Spell the penalty as scikit-learn does, with a solver that takes it."""
    C, ratio = (model.C_, model.l1_ratio_) if hasattr(model, "C_") else model._penalty()
    solver = "saga" if ratio else "lbfgs"
    return {"solver": solver, "l1_ratio": ratio, "alpha": 1 / C, "C": defaults.get("C")}


def _ensemble(
    scheme: str, blank: Any, coef: Array, intercept: Array, classes: Array, features: dict[str, Any]
) -> Any:
    """Return one binary model for each row of `coef`, inside the estimator that combines them."""
    blank.set_params(class_weight=None)  # the members know their classes only as 0 and 1
    # One-vs-one hands its members an array, where one-vs-rest passes a data frame on.
    seen = {"n_features_in_": coef.shape[1]} if scheme == "ovo" else features
    members = [
        _fill(
            clone(blank), coef_=coef[[k]], intercept_=intercept[[k]], classes_=np.arange(2), **seen
        )
        for k in range(coef.shape[0])
    ]
    if scheme == "ovo":
        whole = _fill(OneVsOneClassifier(blank), pairwise_indices_=None)
    else:
        labels = np.ones((1, len(classes)), int) if scheme == "multilabel" else classes
        binarizer = LabelBinarizer(sparse_output=True).fit(labels)
        whole = _fill(OneVsRestClassifier(blank), label_binarizer_=binarizer)
    whole.estimators_ = members
    return _fill(whole, classes_=classes, **features)


def _fill(estimator: Any, **attributes: Any) -> Any:
    vars(estimator).update({name: copy.copy(value) for name, value in attributes.items()})
    return estimator
