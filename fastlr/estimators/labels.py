"""Class labels as numbers, and class weights as row weights, without sorting the rows."""

import numbers
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import DataConversionWarning

from fastlr.matrix.layouts import to_scipy
from fastlr.multifit.classes import renumber
from fastlr.runtime.types import Array
from fastlr.validation.matrix import check_matrix
from fastlr.validation.values import check_finite, check_number, check_weights

COLUMN_VECTOR = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
_COUNTABLE = 2**20  # Labels below this size are quicker to count than to sort.


class Labels(NamedTuple):
    classes: Array  # sorted
    codes: Array  # each row's place in `classes`
    weights: Array | None = None  # sample weights times class weights; None for all ones


def check_labels(y: Any, n_rows: int, sample_weight: Any, class_weight: Any) -> Labels:
    """Encode and weigh `y`. A class stays even if it has no weight: see `present_classes`."""
    classes, codes = encode(y, n_rows)
    weights = row_weights(classes, codes, sample_weight, class_weight)
    require_two(classes)
    return Labels(classes, codes, weights)


def present_classes(labels: Labels) -> Array:
    """Return whether each class has any weight. One that has none must never be predicted."""
    classes, codes, weights = labels
    if weights is None:
        return np.ones(len(classes), bool)
    return np.asarray(np.bincount(codes, weights, minlength=len(classes))) > 0


def require_two(classes: Array) -> None:
    if len(classes) < 2:
        raise ValueError(
            "A classifier needs samples of at least 2 classes, but the data contains only one "
            f"class: {classes.tolist()[0]!r}."
        )


def require_target(y: Any) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if np.ma.is_masked(y):
        raise ValueError("y has masked entries. Drop the rows whose target is missing.")


def encode(y: Any, n_rows: int) -> tuple[Array, Array]:
    """Return the sorted classes of `y`, and each row's place among them."""
    require_target(y)
    if hasattr(y, "factorize") and y.shape == (n_rows,) and y.dtype.kind == "O":
        # pandas numbers its own strings and categories much faster than NumPy could.
        places, found = y.factorize(use_na_sentinel=False)
        classes, codes = encode(np.asarray(found), len(found))
        return classes, codes[places]
    if isinstance(y, list | tuple) and len(set(map(type, y))) > 1:
        y = np.array(y, object)  # or NumPy would turn a NaN among strings into "nan"
    y = y.toarray() if sp.issparse(y) and y.shape in ((n_rows,), (n_rows, 1)) else np.asarray(y)
    if y.shape == (n_rows, 1):
        warnings.warn(COLUMN_VECTOR, DataConversionWarning, stacklevel=4)
        y = y.ravel()
    if y.shape != (n_rows,):
        raise ValueError(f"y should be a 1d array of shape ({n_rows},), like X, not {y.shape}.")
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold class labels.")
    try:
        classes, codes = _factorise(y)
    except TypeError:
        raise ValueError("y has missing labels (NaN or None), or labels of mixed types.") from None
    return _checked(classes), codes


def _factorise(y: Array) -> tuple[Array, Array]:
    differs = y != y[0]
    other = differs.argmax()
    if other and np.array_equal(differs, y == y[other]):
        if y[0] < y[other]:
            return y[[0, other]], differs.astype(np.intp)
        return y[[other, 0]], (~differs).astype(np.intp)
    if y.dtype.kind in "OUST":
        labels = y.tolist()
        places = {label: place for place, label in enumerate(sorted(set(labels)))}
        classes = np.fromiter(places, object).astype(y.dtype)
        return classes, np.fromiter(map(places.__getitem__, labels), np.intp, len(y))
    if y.dtype.kind in "iuf" and -_COUNTABLE < float(low := y.min()) <= float(y.max()) < _COUNTABLE:
        whole = y.astype(np.intp)
        if y.dtype.kind != "f" or np.array_equal(whole, y):
            whole -= int(low)
            present = np.bincount(whole) > 0
            classes = (np.flatnonzero(present) + int(low)).astype(y.dtype)
            return classes, whole if present.all() else renumber(present)[whole]
    return np.unique(y, return_inverse=True)


def _checked(classes: Array) -> Array:
    if classes.dtype.kind == "O" and not all(isinstance(c, str | bytes) for c in classes):
        if not all(isinstance(c, numbers.Real | np.bool_) for c in classes):
            raise ValueError("Unknown label type: y must hold strings or integers, none missing.")
        classes = np.array(classes.tolist())
    if classes.dtype.kind in "mM" and np.isnat(classes).any():
        raise ValueError("y has missing labels (NaT).")
    if classes.dtype.kind == "f":
        check_finite(classes, "y")
        if (classes != np.floor(classes)).any():
            raise ValueError(
                "Unknown label type: continuous. A classifier needs discrete classes; "
                "fastlr.solve fits proportions."
            )
    return classes


def row_weights(
    classes: Array, codes: Array, sample_weight: Any, class_weight: Any
) -> Array | None:
    """Return sample weights times class weights, or None if there are neither."""
    weights = None if sample_weight is None else check_weights(sample_weight, len(codes))
    if class_weight is None:
        return weights
    factors = class_factors(class_weight, classes, np.bincount(codes, weights, len(classes)))
    return check_weights(
        factors[codes] if weights is None else factors[codes] * weights, len(codes)
    )


def class_factors(class_weight: Any, classes: Array, totals: Array) -> Array:
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be a dict, 'balanced' or None, not {class_weight!r}.")
    labels = classes.tolist()
    unweighted = [label for label in labels if label not in class_weight]
    # A fold may lack a class, but a stray key beside a class with no weight is a misspelling.
    if unweighted and len(labels) - len(unweighted) < len(class_weight):
        raise ValueError(f"The classes, {unweighted}, are not in class_weight.")
    return np.array([check_number(class_weight.get(c, 1.0), "class_weight") for c in labels])


def is_indicator(y: Any) -> bool:
    """Whether `y` has a column for each of several labels."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1


def check_indicator(y: Any, n_rows: int) -> Any:
    """Return a multi-label `y` as a CSC matrix of ones."""
    try:
        table = sp.csc_array(to_scipy(check_matrix(y)))
    except ValueError as error:
        raise ValueError(str(error).replace("X", "A multi-label y", 1)) from None
    if table.shape[0] != n_rows:
        raise ValueError(f"y has shape {table.shape}, but X has {n_rows} rows.")
    if ((table.data != 0) & (table.data != 1)).any():
        raise ValueError("A 2-D y must hold only 0 and 1, with a column for each label.")
    return table


def indicator_column(table: Any, k: int) -> Array:
    """Return one label of a table from `check_indicator`, as a vector of 0 and 1."""
    stored = slice(*table.indptr[k : k + 2])
    codes = np.zeros(table.shape[0], np.intp)
    codes[table.indices[stored]] = table.data[stored]
    return codes
