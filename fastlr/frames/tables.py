"""Reads the columns of a frame, a list of dicts or an array, as numbers or as categories."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from fastlr.frames.values import Level, as_level, as_number, refuse_type
from fastlr.runtime.types import EPSILON, Array
from fastlr.validation.frames import column_labels, is_frame, is_records, listing, precision

_CATEGORICAL = nw.String, nw.Categorical, nw.Enum, nw.Binary
_UNTYPED = nw.Object, nw.Unknown


class Categories(NamedTuple):
    """Row i holds `levels[codes[i]]`. Every level occurs, and may be listed more than once."""

    levels: list[Level]
    codes: Array
    from_objects: bool  # whether some levels are the text of other objects


class Table(ABC):
    """Columns by label. Each is factorised at most once, for the fit and the matrix together."""

    labels: list[Any]
    n_rows: int

    def __init__(self) -> None:
        self._categories: dict[Any, Categories] = {}

    @abstractmethod
    def rows(self, labels: list[Any]) -> Sequence[Mapping[Any, Any]]:
        """Return each row as a mapping that has at least these labels."""

    @abstractmethod
    def _objects(self, label: Any) -> list[Any]:
        """Return a column as Python objects."""

    def holds_numbers(self, label: Any) -> bool:
        present = [level for level in self.categories(label).levels if level is not None]
        return bool(present) and not any(isinstance(level, str | bytes) for level in present)

    def numbers(self, label: Any) -> Array:
        """Return a column as float64, with NaN where a value is missing."""
        levels, codes, _ = self.categories(label)
        return np.array([as_number(level, label) for level in levels]).take(codes)

    def precision(self, label: Any) -> float:
        """Return the machine epsilon of the type in which the caller holds a column."""
        return EPSILON

    def declared_levels(self, label: Any) -> list[Level]:
        """Return the levels that the column's type lists, in its order."""
        return []

    def categories(self, label: Any) -> Categories:
        if label not in self._categories:
            try:
                values, codes = self._factorize(label)
            except TypeError as error:
                refuse_type(label, f"object ({error})")
            levels, from_objects = values, False
            if not set(map(type, values)) <= {str, int, type(None)}:
                levels = [as_level(value, label) for value in values]
                texts = (v for v, level in zip(values, levels, strict=True) if type(level) is str)
                from_objects = not all(isinstance(value, str) for value in texts)
            codes = codes.astype(np.min_scalar_type(len(levels)))
            self._categories[label] = Categories(levels, codes, from_objects)
        return self._categories[label]

    def _factorize(self, label: Any) -> tuple[list[Any], Array]:
        places: dict[Any, int] = {}
        codes = [places.setdefault(value, len(places)) for value in self._objects(label)]
        return list(places), np.array(codes)


class Records(Table):
    """A list of mappings, one for each row."""

    def __init__(self, records: Sequence[Mapping[Any, Any]]) -> None:
        super().__init__()
        self.records, self.labels, self.n_rows = records, list(records[0]), len(records)

    def rows(self, labels: list[Any]) -> Sequence[Mapping[Any, Any]]:
        needed = set(labels)
        for i, record in enumerate(self.records):
            if not isinstance(record, Mapping):
                raise ValueError(f"Row {i} of X is a {type(record).__name__}, and not a dict.")
            if not record.keys() >= needed:
                lacking = listing(needed - record.keys())
                raise ValueError(f"Row {i} of X lacks {lacking}. Give None for a missing value.")
        return self.records

    def _objects(self, label: Any) -> list[Any]:
        try:
            return [record[label] for record in self.records]
        except KeyError, TypeError:
            self.rows([label])  # This names the row.
            raise


class Grid(Table):
    """A 2-D array, whose columns take their labels by position."""

    def __init__(self, X: Any, labels: list[Any] | None) -> None:
        super().__init__()
        if sp.issparse(X):
            raise TypeError("X must be a data frame or a list of dicts, not a sparse matrix.")
        self.array = X if isinstance(X, np.ndarray) else np.array(X, object)
        if self.array.ndim != 2:
            raise ValueError(
                "X must be a data frame, a list of dicts or a 2D array, but it has shape "
                f"{self.array.shape}. Reshape your data."
            )
        if self.array.dtype.kind in "mM":
            refuse_type(0, self.array.dtype)
        self.n_rows, width = self.array.shape
        self.labels = list(range(width)) if labels is None else labels
        if width != len(self.labels):
            raise ValueError(f"X has {width} columns, but the fit had {len(self.labels)}.")

    def rows(self, labels: list[Any]) -> Sequence[Mapping[Any, Any]]:
        return [dict(zip(self.labels, row, strict=True)) for row in self.array.tolist()]

    def holds_numbers(self, label: Any) -> bool:
        return self.array.dtype.kind in "biuf" or super().holds_numbers(label)

    def _objects(self, label: Any) -> list[Any]:
        return list(self.array[:, self.labels.index(label)].tolist())


class Frame(Table):
    """A frame of any library that narwhals knows."""

    def __init__(self, X: Any) -> None:
        super().__init__()
        if not hasattr(X, "__len__"):
            raise TypeError(f"X is a {type(X).__name__}, whose rows are not in memory. Collect it.")
        self.native, self.n_rows = X, len(X)
        self.labels = np.asarray(column_labels(X)).tolist()
        if len(set(self.labels)) < len(self.labels):
            repeated = {label for label in self.labels if self.labels.count(label) > 1}
            raise ValueError(f"X has more than one column named {listing(repeated)}.")
        self._frame: Any = None

    @property
    def frame(self) -> Any:
        if self._frame is None:
            self._frame = nw.from_native(self.native, eager_only=True, pass_through=True)
            if self._frame is self.native:  # one of Arrow's record batches
                self._frame = nw.from_arrow(self.native, backend="pyarrow")
        return self._frame

    def rows(self, labels: list[Any]) -> Sequence[Mapping[Any, Any]]:
        # pandas gives its rows ten times faster as one array than through narwhals.
        if hasattr(self.native, "iloc"):
            return Grid(self.native.to_numpy(object), self.labels).rows(labels)
        return list(self.frame.rows(named=True))

    def holds_numbers(self, label: Any) -> bool:
        dtype = self._column(label).dtype
        return super().holds_numbers(label) if dtype in _UNTYPED else _is_number(dtype)

    def numbers(self, label: Any) -> Array:
        column = self._column(label)
        if not _is_number(column.dtype):
            return super().numbers(label)
        return np.asarray(column.cast(nw.Float64).to_numpy(), np.float64)

    def precision(self, label: Any) -> float:
        dtype = self._column(label).dtype
        return precision(np.dtype(str(dtype).lower())) if dtype.is_float() else EPSILON

    def declared_levels(self, label: Any) -> list[Level]:
        column = self._column(label)
        if column.dtype == nw.Enum:
            return [as_level(value, label) for value in column.dtype.categories]
        # The categories of polars are shared among columns, in the order in which it met them.
        if column.dtype != nw.Categorical or column.implementation.is_polars():
            return []
        if hasattr(getattr(column.to_native(), "dtype", None), "pyarrow_dtype"):
            # pandas cannot list the categories of a column that it holds as an Arrow dictionary.
            column = nw.from_arrow(column.alias("").to_frame(), backend="pyarrow").get_column("")
        return [as_level(value, label) for value in column.cat.get_categories().to_list()]

    def _column(self, label: Any) -> Any:
        column = self.frame.get_column(label)
        if not (_is_number(dtype := column.dtype) or dtype in (*_CATEGORICAL, *_UNTYPED)):
            refuse_type(label, dtype)
        return column

    def _objects(self, label: Any) -> list[Any]:
        return list(self._column(label).to_list())

    def _factorize(self, label: Any) -> tuple[list[Any], Array]:
        column = self._column(label)
        # narwhals has no `factorize`. Where a library has, it takes one pass instead of several.
        native = column.to_native()
        if hasattr(native, "factorize"):
            codes, distinct = native.factorize()
            values = distinct.to_numpy(object).tolist()
        elif column.dtype in _UNTYPED or column.dtype == nw.Decimal:
            return super()._factorize(label)
        elif hasattr(native, "dictionary_encode") and column.dtype != nw.Categorical:
            encoded = native.dictionary_encode().combine_chunks()
            values, codes = encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()
        else:
            values = [value for value in column.unique().to_list() if value is not None]
            codes = np.full(self.n_rows, -1)
            if values:
                places = column.replace_strict(values, range(len(values)), return_dtype=nw.Int32)
                codes = places.fill_null(-1).to_numpy()
        if codes.min() < 0:
            return [*values, None], np.where(codes < 0, len(values), codes)
        return values, codes


def _is_number(dtype: Any) -> bool:
    return bool(dtype.is_numeric() or dtype == nw.Boolean)


def as_table(X: Any, labels: list[Any] | None = None) -> Table:
    """Return X as a table. `labels` are those of a fit, which X must have, in any order."""
    table: Table
    if is_records(X):
        table = Records([X] if isinstance(X, Mapping) else X)
    else:
        table = Frame(X) if is_frame(X) else Grid(X, labels)
        if labels is not None and (lacking := set(labels).difference(table.labels)):
            raise ValueError(f"X lacks columns that the fit had: {listing(lacking)}.")
    if not table.n_rows:
        raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
    if not table.labels:
        shape = table.n_rows, 0
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    return table
