"""Fitted models as scikit-learn's own estimators, which predict without fastlr or Numba."""

import copy
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import linear_model
from sklearn.base import clone
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import LabelBinarizer

from fastlr.estimators.base import LinearClassifier, LinearModel
from fastlr.estimators.logistic import LogisticClassifier
from fastlr.runtime.types import Array

# The parameters that describe the model. Those of the solver would mean something else there.
_SHARED = ("fit_intercept", "positive", "class_weight", "loss", "penalty", "alpha", "C", "l1_ratio")


def to_sklearn(model: Any) -> Any:
    """Return the fitted scikit-learn estimator that predicts as `model` does, sharing no memory.

    A cross-validated model becomes the plain one with the chosen penalty. `multi_class="ovr"` and
    multi-label models become a `OneVsRestClassifier`, and `"ovo"` a `OneVsOneClassifier`. Of a
    `Pipeline`, the steps that are fastlr's are converted and the others copied.
    """
    if isinstance(model, Pipeline):
        steps = [(name, _export_step(name, step)) for name, step in model.steps]
        return type(model)(**model.get_params(deep=False) | {"steps": steps})
    if not isinstance(model, LinearModel):
        raise TypeError(
            "to_sklearn takes a fitted fastlr estimator, or a Pipeline with one, not a "
            f"{type(model).__name__}. Of a search, pass best_estimator_."
        )
    coef, blank = sp.csr_array(model._coef_table()).toarray(), _counterpart(model)
    features: dict[str, Any] = {"n_features_in_": coef.shape[1]}
    if hasattr(model, "feature_names_in_"):
        features["feature_names_in_"] = model.feature_names_in_
    if not isinstance(model, LinearClassifier):
        single = len(coef) == 1 and not (
            isinstance(model.coef_, np.ndarray) and model.coef_.ndim > 1
        )
        return _fill(
            blank, coef_=coef[0] if single else coef, intercept_=model.intercept_, **features
        )

    intercept, classes = np.full(len(coef), model.intercept_), np.asarray(model.classes_)
    if isinstance(model, LogisticClassifier) and len(coef) > 1 and model._scheme() != "multinomial":
        return _ensemble(model._scheme(), blank, coef, intercept, classes, features)
    return _fill(blank, coef_=coef, intercept_=intercept, classes_=classes, **features)


def _export_step(name: str, step: Any) -> Any:
    if isinstance(step, LinearModel | Pipeline):
        return to_sklearn(step)
    parts = step.get_params().values() if hasattr(step, "get_params") else ()
    if any(isinstance(part, LinearModel) for part in parts):
        raise TypeError(
            f"The step {name!r} holds a fastlr estimator inside a {type(step).__name__}, which "
            "to_sklearn cannot convert."
        )
    return copy.deepcopy(step)


def _counterpart(model: LinearModel) -> Any:
    """Return the unfitted estimator of the same name and penalty."""
    public = next(kind for kind in type(model).__mro__ if kind.__module__ == "fastlr")
    blank = getattr(linear_model, public.__name__.removesuffix("CV"))()
    defaults, own = blank.get_params(), vars(model)
    found = {name: own.get(f"{name}_", own.get(name, defaults.get(name))) for name in _SHARED}
    if isinstance(model, LogisticClassifier):
        found |= _logistic_penalty(model, defaults)
    return clone(blank.set_params(**{name: found[name] for name in found if name in defaults}))


def _logistic_penalty(model: Any, defaults: dict[str, Any]) -> dict[str, Any]:
    """Spell the penalty as the installed scikit-learn does, with a solver that takes it."""
    C, ratio = (model.C_, model.l1_ratio_) if hasattr(model, "C_") else model._penalty()
    spelled = {"solver": "saga" if ratio else "lbfgs", "C": C, "l1_ratio": ratio}
    if "alpha" in defaults:  # from 1.10
        return spelled | {"alpha": 1 / C, "C": defaults.get("C")}
    if defaults["penalty"] == "l2":  # before 1.8
        return spelled | {"penalty": "elasticnet" if ratio else "l2", "l1_ratio": ratio or None}
    return spelled | {"penalty": defaults["penalty"]}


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
        for k in range(len(coef))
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
