"""scikit-learn's scorers, told what a few held-out rows cannot tell them about the classes."""

import copy
import inspect
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, get_scorer, roc_auc_score

from fastlr.estimators.base import LinearModel
from fastlr.runtime.types import Array


def check_scoring(scoring: Any, classes: Array | None) -> Callable[..., float]:
    """Return the scorer for a model of these classes, or for a regressor if there are none.

    A metric of scores or probabilities learns all the classes, of which its rows may lack some.
    With two classes the second is the positive one, unless the metric's own default is a class.
    """
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be a name, a function or None, not {scoring!r}.")
    scorer = get_scorer(scoring)
    if classes is None or not hasattr(scorer, "_score_func"):
        return scorer
    # What `make_scorer` was given has no public names.
    scorer, metric, given = copy.copy(scorer), scorer._score_func, scorer._kwargs
    parameters, known = inspect.signature(metric).parameters, {}
    positive = parameters.get("pos_label")
    if len(classes) == 2 and positive and positive.default not in classes.tolist():
        known["pos_label"] = classes[1]
    by_class = metric is average_precision_score or (
        metric is roc_auc_score and given.get("multi_class") == "ovr"
    )
    if len(classes) > 2 and by_class:
        scorer._score_func = update_wrapper(partial(_over_present, metric, classes), metric)
    elif "labels" in parameters and scorer._response_method != "predict":
        known["labels"] = classes
    scorer._kwargs = known | given
    return scorer


def _over_present(metric: Any, classes: Array, y: Any, scores: Array, **options: Any) -> float:
    """Average a one-vs-rest metric over the classes that occur, since the others have none."""
    indicator = np.reshape(y, (-1, 1)) == classes
    present = indicator.any(axis=0)
    return metric(indicator[:, present], scores[:, present], **options)


def apply_scorer(
    scorer: Callable[..., float], model: LinearModel, X: Any, y: Any, weights: Any, offset: Any
) -> float:
    """Call a scorer. It knows nothing of offsets, so it gets a model that adds them itself."""
    model = model if offset is None else model._with_offset(offset)
    return float(scorer(model, X, y, **{} if weights is None else {"sample_weight": weights}))
