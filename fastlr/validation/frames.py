"""Reads data frames: the labels of their columns, their types, and their values.

pandas describes its columns in NumPy's terms, sparse ones included. Any other frame is described
by narwhals, which is imported for the first such frame.
"""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import scipy.sparse as sp
lazy import narwhals.stable.v2 as nw

from fastlr.runtime.types import EPSILON, Array

MAX_LISTED = 5  # More labels than this would bury the rest of a message.

# narwhals takes several times as long as a one-row prediction, so it is asked once for each type.
_precisions: dict[Any, float] = {}


def is_frame(X: Any) -> bool:
    """Whether X is a data frame. The series of some libraries have `columns` too."""
    if not hasattr(type(X), "columns"):
        return False
    return _is_arrow(X) or (hasattr(type(X), "dtypes") and getattr(X, "ndim", 2) == 2)


def is_records(X: Any) -> bool:
    """Whether X is a list of dicts, one for each row, or a single such dict."""
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], Mapping)
    return isinstance(X, dict) and not sp.issparse(X)  # SciPy's DOK format is a dict too.


def has_only_number_types(frame: Any) -> bool:
    """A quick test, which may be False for numbers of a rare type or of one not yet met."""
    if hasattr(frame, "iloc"):
        return all(dtype.kind in "biufc" for dtype in set(frame.dtypes.to_numpy()))
    return _precisions.keys() >= set(_native_types(frame))


def column_labels(X: Any) -> Array | None:
    """Return the labels of a frame's columns, whatever their type, or None for any other X."""
    if not is_frame(X):
        return None
    return np.array(X.column_names if _is_arrow(X) else X.columns, object)


def column_precisions(frame: Any) -> Array | float:
    """Return the machine epsilon of a checked frame: one number, or one for each column."""
    if hasattr(frame, "iloc"):
        types = frame.dtypes.tolist()
        by_type = {dtype: precision(dtype) for dtype in set(types)}
    else:
        types = _native_types(frame)
        by_type = {kind: _precisions[kind] for kind in set(types)}
    if len(distinct := set(by_type.values())) == 1:
        return distinct.pop()
    return np.array([by_type[kind] for kind in types])


def precision(dtype: Any) -> float:
    """Return the machine epsilon of a NumPy or pandas type. Integers count as float64."""
    if dtype.kind != "f":
        return EPSILON
    floats = getattr(dtype, "subtype", getattr(dtype, "numpy_dtype", dtype))
    return max(float(np.finfo(floats).eps), EPSILON)


def check_column_types(frame: Any, name: str) -> None:
    """Raise for a column of strings, categories or dates. Python objects are not looked at."""
    if hasattr(frame, "iloc"):
        dtypes = frame.dtypes.to_numpy()
        if unfit := {dtype for dtype in set(dtypes) if not _may_hold_numbers(dtype)}:
            first = next(j for j, dtype in enumerate(dtypes) if dtype in unfit)
            refuse_column(name, column_labels(frame), first, dtypes[first])
    elif not has_only_number_types(frame):
        _learn_types(frame, name)


def refuse_column(name: str, labels: Array | None, column: int, found: Any) -> NoReturn:
    label = column if labels is None else labels[column]
    raise ValueError(
        f"{name} must hold numbers, not strings, categories or dates, but column {label!r} is of "
        f"type {found}. Encode it with fastlr.FrameEncoder (with hash_bits for a Dask frame), "
        "or convert it if it is a quantity."
    )


def check_objects(table: Array, name: str, labels: Array | None = None) -> None:
    """Raise for text and dates among Python objects, some of which NumPy would read as numbers."""
    unfit = str, bytes, np.datetime64, np.timedelta64
    if not any(issubclass(kind, unfit) for kind in set(map(type, table.flat))):
        return
    position, value = next(pair for pair in np.ndenumerate(table) if isinstance(pair[1], unfit))
    if table.ndim == 2:
        refuse_column(name, labels, position[1], type(value).__name__)
    raise ValueError(f"{name} must hold numbers, not strings or dates such as {value!r}.")


def from_pandas(data: Any, name: str) -> Array:
    """Convert a frame or series column by column. NumPy would turn mixed ones into objects."""
    if data.ndim == 1:
        dtypes = {data.dtype}
        if data.dtype.kind in "mM":
            raise ValueError(f"{name} must hold numbers, not dates or durations.")
        if data.dtype.kind in "OUS":
            check_objects(np.asarray(data), name)
    else:
        dtypes = set(data.dtypes.to_numpy())
        if not all(dtype.kind in "biufc" for dtype in dtypes):
            check_column_types(data, name)
            objects = data.iloc[:, [dtype.kind == "O" for dtype in data.dtypes]]
            check_objects(objects.to_numpy(), name, column_labels(objects))
    if any(dtype.kind == "c" for dtype in dtypes) or all(dtype == np.float32 for dtype in dtypes):
        return data.to_numpy()
    try:
        return data.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None


def is_sparse_frame(X: Any) -> bool:
    """Whether X is a pandas frame of which at least half the columns are sparse.

    With fewer, a dense copy is under twice the size of the frame, and quicker to fit.
    """
    if not (is_frame(X) and hasattr(X, "iloc")):
        return False
    dtypes = X.dtypes.to_numpy()
    return any(map(_is_sparse, set(dtypes))) and 2 * sum(map(_is_sparse, dtypes)) >= len(dtypes)


def to_sparse(frame: Any) -> Any:
    """Return a pandas frame with sparse columns, and perhaps dense ones, as a CSC matrix."""
    rows, values = [], []
    for j, (_, column) in enumerate(frame.items()):
        if _is_sparse(column.dtype):
            rows.append(column.array.sp_index.indices)
            values.append(column.array.sp_values)
        else:
            dense = from_pandas(frame.iloc[:, [j]], "X").ravel()
            rows.append(np.flatnonzero(dense))
            values.append(dense[rows[-1]])
    ends = np.cumsum([0, *map(len, rows)])
    index = np.int32 if max(ends[-1], *frame.shape) < 2**31 else np.int64
    parts = np.concatenate(values), np.concatenate(rows, dtype=index), ends.astype(index)
    return sp.csc_array(parts, frame.shape)


def in_column_order(values: Any, name: str, labels: Array | None) -> Any:
    """Return a mapping or a labelled series as a list in X's order, and anything else as is."""
    if isinstance(values, Mapping):
        keys = list(values)
    elif hasattr(values, "iloc") and values.ndim == 1 and _is_labelled(values.index, labels):
        keys = list(values.index)
    else:
        return values
    if labels is None:
        raise ValueError(
            f"{name} names its features, but X has no column names to match them with. "
            f"Pass X as a data frame, or {name} as an array in the order of the columns."
        )
    if missing := set(labels) - set(keys):
        raise ValueError(f"{name} has no entry for these columns of X: {listing(missing)}.")
    if unknown := set(keys) - set(labels):
        raise ValueError(f"{name} has entries that are not columns of X: {listing(unknown)}.")
    if keys == list(labels):
        return [value for _, value in values.items()]
    by_label = dict(values.items())
    if len(by_label) < len(keys):
        raise ValueError(f"{name} has more than one entry for the same column.")
    return [by_label[label] for label in labels]


def _is_labelled(index: Any, labels: Array | None) -> bool:
    """Rising integers only count the entries of a series, unless they are the labels of X."""
    counts = index.dtype.kind in "iu" and index.is_monotonic_increasing
    return not counts or (labels is not None and set(index) == set(labels))


def listing(labels: set[Any]) -> str:
    shown = sorted(map(repr, labels))[:MAX_LISTED]
    return ", ".join(shown) + ", ..." * (len(labels) > MAX_LISTED)


def _is_arrow(frame: Any) -> bool:
    """Arrow's `columns` are its data, and it has no `dtypes`."""
    return hasattr(type(frame), "column_names")


def _is_sparse(dtype: Any) -> bool:
    """Whether this is pandas' type for sparse numbers, where what is left out is zero."""
    fill = getattr(dtype, "fill_value", None)
    return dtype.kind in "biuf" and np.isscalar(fill) and fill == 0


def _may_hold_numbers(dtype: Any) -> bool:
    """pandas gives categories, strings and periods the same kind as Python objects."""
    if dtype.kind != "O":
        return dtype.kind in "biufc"
    return dtype.name.startswith(("object", "Sparse[object", "decimal"))


def _native_types(frame: Any) -> Any:
    """The class of a polars type says all that matters, and is much quicker to hash."""
    return frame.schema.types if _is_arrow(frame) else list(map(type, frame.dtypes))


def _learn_types(frame: Any, name: str) -> None:
    # An empty table stands in for Arrow's record batches, which narwhals does not take.
    schema = nw.from_native(frame.schema.empty_table() if _is_arrow(frame) else frame).schema
    for j, (native, dtype) in enumerate(zip(_native_types(frame), schema.dtypes(), strict=True)):
        if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown)):
            refuse_column(name, column_labels(frame), j, dtype)
        floats = str(dtype).lower() if dtype.is_float() else "float64"
        _precisions[native] = precision(np.dtype(floats))
