"""Checks of numbers, vectors and options. Each error names the argument and the cause."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlr.runtime import memory
from fastlr.runtime.types import Array
from fastlr.validation import frames

# Squares of values, and sums of those, must neither overflow nor vanish.
LARGEST = 1e100
SMALLEST = 1e-100
FLOATS = np.dtype(np.float64), np.dtype(np.float32)  # These are the types that kernels take.


def as_floats(values: Any, name: str, keep_float32: bool = False, order: Any = "C") -> Array:
    """Convert to a floating-point array, with no copy if it is one."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Fill in or drop the missing values.")
    if hasattr(values, "iloc"):
        values = frames.from_pandas(values, name)
    elif frames.is_frame(values):
        frames.check_column_types(values, name)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must be real.")
    if array.dtype.kind in "OUST":
        frames.check_objects(np.asarray(values, object), name, frames.column_labels(values))
    if array.dtype.kind not in "biufO":
        raise ValueError(f"{name} must hold numbers, not strings or dates; it is {array.dtype}.")
    if array.dtype == np.float32 and keep_float32:
        return array
    if array.dtype != np.float64 or not array.flags.forc:
        memory.require(array.size, f"A float64 copy of {name}")
    try:
        return np.asarray(array, np.float64, order=order)
    except TypeError as error:
        raise TypeError(f"{name} must hold numbers: {error}") from None
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None


def densified(values: Any) -> Any:
    """Return a sparse matrix as an array, and anything else as it is."""
    return values.toarray() if sp.issparse(values) else values


def check_finite(array: Array, name: str) -> None:
    largest = float(max(array.max(initial=0.0), -array.min(initial=0.0)))
    if math.isnan(largest):
        raise ValueError(f"{name} contains NaN. Fill in or drop the missing values.")
    if math.isinf(largest):
        raise ValueError(f"{name} contains infinity.")
    if largest > LARGEST:
        raise ValueError(f"{name} has a value of size {largest:.1e}; rescale to below {LARGEST}.")


def check_vector(values: Any, name: str, length: int, of: str = "rows") -> Array:
    """Return a new float64 vector, with one finite entry for each row or column of X."""
    if sp.issparse(values) and np.prod(values.shape, dtype=float) != length:
        raise ValueError(f"{name} has shape {values.shape}, but X has {length} {of}.")
    vector = np.array(as_floats(densified(values), name))
    if vector.ndim == 2 and vector.shape[1] == 1:
        vector = vector.ravel()
    if vector.shape != (length,):
        raise ValueError(f"{name} has shape {vector.shape}, but X has {length} {of}.")
    check_finite(vector, name)
    return vector


def check_nonnegative(values: Any, name: str, length: int, of: str) -> Array | float:
    """Read one number for all rows or columns, or a vector with one for each."""
    if np.asarray(values).ndim == 0:
        return check_number(np.asarray(values).item(), name)
    vector = check_vector(values, name, length, of)
    if vector.min(initial=0.0) < 0:
        raise ValueError(f"{name} must not be negative, but it contains {vector.min()}.")
    return vector


def check_weights(sample_weight: Any, n_rows: int) -> Array:
    weights = check_block_weights(sample_weight, n_rows)
    if sample_weight is not None:
        require_weight(weights.sum())
    return weights


def check_block_weights(sample_weight: Any, n_rows: int) -> Array:
    """Read the weights of some of the rows, which may all be zero."""
    if sample_weight is None:
        return np.ones(n_rows)
    return np.full(n_rows, check_nonnegative(sample_weight, "sample_weight", n_rows, "rows"))


def require_weight(total: float) -> None:
    if not total:
        raise ValueError("Every sample weight is zero, so there is nothing to fit.")


def check_offset(offset: Any, n_rows: int, width: int) -> Array:
    """Return a table of shape (rows, width), or of shape (0, width) if there is no offset."""
    if offset is None:
        return np.empty((0, width))
    if width == 1:
        return check_vector(offset, "offset", n_rows)[:, None]
    table = np.array(as_floats(offset, "offset"), order="C")
    if table.shape != (n_rows, width):
        raise ValueError(f"offset has shape {table.shape}, where {(n_rows, width)} is needed.")
    check_finite(table, "offset")
    return table


def check_number(value: Any, name: str, low: float = 0.0, high: float = LARGEST) -> float:
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")
    return float(value)


def check_integer(value: Any, name: str, low: int) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < low:
        raise ValueError(f"{name} must be an integer of at least {low}, not {value!r}.")
    return int(value)


def check_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_choice(value: Any, name: str, choices: Collection[Any]) -> Any:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def check_n_jobs(n_jobs: Any) -> int | None:
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
    return None if n_jobs is None else int(n_jobs)


def check_seed(random_state: Any) -> int:
    """`None` is a fixed seed, so that fits repeat and the global random state stays untouched."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    return 0 if random_state is None else check_integer(random_state, "random_state", 0)
