"""What the estimators do differently for Dask input: class labels, and scores."""

from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from fastlr.dask.prediction import Predictor, summarize_predictions
from fastlr.dask.targets import BlockLabels
from fastlr.estimators.labels import Labels, class_factors, encode, require_two
from fastlr.runtime.types import Array
from fastlr.validation.values import as_floats, require_weight


def check_labels(A: Any, y: Any, sample_weight: Any, class_weight: Any) -> Labels:
    """Do as `labels.check_labels`, for a Dask `y`."""
    labels = BlockLabels(A, y, sample_weight, encode)
    classes, totals = labels.classes, labels.totals
    require_weight(totals.sum())
    factors = np.ones(len(classes))
    if class_weight is not None:
        factors = class_factors(class_weight, classes, totals)
    require_weight(float(totals @ factors))
    require_two(classes)
    return Labels(classes, labels.codes, labels.weights * labels.by_row(factors))


def accuracy(predictor: Predictor, *data: Any) -> float:
    """Return the accuracy on `data`, which is X, y, sample_weight and offset."""
    blocks = summarize_predictions(_block_accuracy, predictor, *data)
    require_weight(len(blocks))
    accuracies, weights = zip(*blocks, strict=True)
    return float(np.average(accuracies, weights=weights))


def r2(predictor: Predictor, *data: Any) -> float:
    """Return R² on `data`, which is X, y, sample_weight and offset."""
    blocks = summarize_predictions(_two_equivalent_rows, predictor, *data)
    require_weight(len(blocks))
    y, predictions, weights = map(np.concatenate, zip(*blocks, strict=True))
    return float(r2_score(y, predictions, sample_weight=weights))


def _block_accuracy(y: Array, predictions: Array, weights: Array) -> tuple[float, float]:
    if y.dtype == object:
        y = np.array(y.tolist())  # scikit-learn does not take numbers that are held as objects
    return accuracy_score(y, predictions, sample_weight=weights), weights.sum()


def _two_equivalent_rows(y: Array, predictions: Array, weights: Array) -> tuple[Array, ...]:
    """Return two rows with a block's weight, mean, variance and squared error, and so its R²."""
    y = as_floats(y, "y").reshape(len(y), -1)
    predictions = predictions.reshape(len(y), -1)
    if y.shape != predictions.shape:
        raise ValueError(f"y has {y.shape[1]} targets, but the model has {predictions.shape[1]}.")
    # Measured from one of its own values, a constant target keeps a variance of exactly zero.
    origin = y[weights.argmax()]
    mean = origin + np.average(y - origin, axis=0, weights=weights)
    deviation = np.sqrt(np.average((y - mean) ** 2, axis=0, weights=weights))
    error = np.sqrt(np.average((y - predictions) ** 2, axis=0, weights=weights))
    targets = np.array([mean - deviation, mean + deviation])
    return targets, targets + error, np.full(2, weights.sum() / 2)


METRICS = {"accuracy": accuracy, "r2": r2}
