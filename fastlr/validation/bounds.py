"""Reads `bounds=(lower, upper)`."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastlr.matrix.columns import ByColumns
from fastlr.matrix.layouts import DenseRows, frozen
from fastlr.runtime.types import Array
from fastlr.validation.frames import in_column_order
from fastlr.validation.prepared import Prepared
from fastlr.validation.values import as_floats, check_finite


def check_bounds(bounds: Any, positive: bool, A: Prepared) -> Array:
    """Return the lower and the upper bound of every feature, as two rows."""
    is_sequence = isinstance(bounds, tuple | list) or getattr(bounds, "ndim", 0) > 0
    if not is_sequence or hasattr(bounds, "iloc") or len(bounds) != 2:
        raise ValueError(
            "bounds must be a pair (lower, upper). Each is None, a number, an array with an entry "
            "for each feature, or a mapping by column name."
        )
    lower = _check_side(bounds[0], "bounds[0]", -np.inf, A)
    upper = _check_side(bounds[1], "bounds[1]", np.inf, A)
    if positive:
        lower = np.maximum(lower, 0)
    if (crossed := lower > upper).any():
        j = int(crossed.argmax())
        column = j if A.column_labels is None else A.column_labels[j]
        raise ValueError(
            f"bounds{' and positive=True' * positive} leave no value for column {column!r}: its "
            f"lower bound is {lower[j]:g}, and its upper bound {upper[j]:g}."
        )
    return np.array([lower, upper])


def _check_side(values: Any, name: str, free: float, A: Prepared) -> Array:
    n_features, labels = A.shape[1], A.column_labels
    if labels is not None and _is_by_name(values):
        values = dict.fromkeys(labels, free) | dict(values.items())
    values = in_column_order(values, name, labels)
    if isinstance(values, list | tuple):
        values = [free if each is None else each for each in values]
    vector = as_floats(free if values is None else values, name)
    if vector.shape not in ((), (n_features,)):
        raise ValueError(f"{name} has shape {vector.shape}, but X has {n_features} features.")
    if np.isnan(vector).any() or (vector == -free).any():
        raise ValueError(f"{name} contains NaN or {-free}. For no bound, use None or {free}.")
    check_finite(vector[vector != free], name)
    return np.broadcast_to(vector, n_features)


def _is_by_name(values: Any) -> bool:
    is_series = hasattr(values, "iloc") and values.ndim == 1
    if is_series:
        return values.index.dtype.kind not in "iu" and values.index.is_unique
    return isinstance(values, Mapping)


def with_columns(A: Prepared, needed: Array) -> Prepared:
    """Bring back the empty columns that are `needed`, since their coefficients cannot be zero."""
    if isinstance(A.columns, slice) or needed.sum() == needed[A.columns].sum():
        return A
    X = A.layout
    assert not isinstance(X, DenseRows), "only a sparse matrix loses columns"
    columns = np.union1d(A.columns, np.flatnonzero(needed))
    places = np.searchsorted(columns, A.columns).astype(X.indices.dtype)
    wider = copy.copy(A)
    wider.columns = columns
    wider.layout = X._replace(indices=frozen(places[X.indices]), n_columns=len(columns))
    wider._by_columns, wider._shifted = ByColumns(wider.layout), None
    return wider
