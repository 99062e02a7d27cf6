"""A fitted encoding, which turns the rows of a table into a CSR matrix."""

import dataclasses
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from fastlr.frames.fields import CategoryField, NumberField
from fastlr.frames.tables import Table, as_table
from fastlr.frames.terms import Hashed, Indicators, Number, Term
from fastlr.runtime import memory
from fastlr.runtime.types import Array, members
from fastlr.validation.blocks import is_dask
from fastlr.validation.frames import listing
lazy from fastlr.dask.arrays import encode_partitions

type Field = NumberField | CategoryField

FEW_ROWS = 16  # Up to so many are quicker one by one than column by column.
_BLOCK_ROWS = 8192  # A block's entries stay in the cache while they are put in the order of rows.
_PARTS = {kind.__name__: kind for kind in (*members(Field), *members(Term))}


class Encoding:
    """The fields that read the input's columns, and the terms that make the matrix's."""

    def __init__(self, fields: list[Field], terms: list[Term]) -> None:
        self.fields = {field.label: field for field in fields}
        self.labels = list(self.fields)
        self.terms = terms
        self.width = max((term.start + term.width for term in terms), default=0)

    def transform(self, X: Any) -> Any:
        """Return X as a CSR matrix, or a Dask frame as a lazy array of them."""
        if is_dask(X):
            return encode_partitions(X, self.transform, self.width)
        return self.matrix(as_table(X, self.labels))

    def transform_batch(self, X: Any) -> Any:
        """Do as `transform` for rows to learn from, where a new level would be lost."""
        table = as_table(X, self.labels)
        for field in self.fields.values():
            if isinstance(field, CategoryField) and (new := field.unseen(table)):
                raise ValueError(
                    f"X's column {field.label!r} has levels that the first batch lacked: "
                    f"{listing(new)}. Declare all levels in a categorical type, or encode the "
                    "batches with fastlr.FrameEncoder(hash_bits=20)."
                )
        return self.matrix(table)

    def matrix(self, table: Table) -> Any:
        return self._by_rows(table) if table.n_rows <= FEW_ROWS else self._by_columns(table)

    def names(self, titles: list[Any] | None = None) -> Array:
        """Return a name for each column of the matrix. `titles` replace the input's labels."""
        pairs = zip(self.fields.values(), titles or self.labels, strict=True)
        fields = {field.label: dataclasses.replace(field, label=title) for field, title in pairs}
        names = np.empty(self.width, object)
        for term in {term.start: term for term in self.terms if term.width}.values():
            names[term.start : term.start + term.width] = term.names(fields)
        return names

    @cached_property
    def sources(self) -> Array:
        """For each column of the matrix, the label of the input that it comes from."""
        sources = np.empty(self.width, object)
        for term in self.terms:
            sources[term.start : term.start + term.width].fill(term.label)
        return sources

    def categorical_terms(self) -> dict[Any, slice]:
        """Return the columns of the matrix that belong to each categorical column."""
        terms = (term for term in self.terms if isinstance(term, Indicators) and term.width)
        return {term.label: slice(term.start, term.start + term.width) for term in terms}

    def reference_levels(self) -> list[str]:
        """Return the name of each level that has no column, and that others are measured from."""
        terms = (term for term in self.terms if isinstance(term, Indicators) and term.has_reference)
        fields: dict[Any, Any] = self.fields
        return [fields[term.label].names()[0] for term in terms]

    def save(self) -> list[list[tuple[str, dict[str, Any]]]]:
        """Return arrays and plain values, so that a pickle names none of these classes."""
        return [list(map(_saved, parts)) for parts in (self.fields.values(), self.terms)]

    @classmethod
    def restore(cls, saved: list[list[tuple[str, dict[str, Any]]]]) -> Self:
        return cls(*([_PARTS[kind](**state) for kind, state in parts] for parts in saved))

    def _by_rows(self, table: Table) -> Any:
        indptr = [0]
        indices: list[int] = []
        data: list[float] = []
        for row in table.rows(self.labels):
            read = {label: field.read(row[label]) for label, field in self.fields.items()}
            entries: dict[int, float] = {}
            for term in self.terms:
                column, value = term.entry(read)
                if value:
                    column += term.start
                    entries[column] = entries.get(column, 0.0) + float(value)
            columns = sorted(entries)
            indices += columns
            data += map(entries.__getitem__, columns)
            indptr.append(len(indices))
        parts = np.array(data, np.float64), np.array(indices, np.int32), np.array(indptr, np.int32)
        return sp.csr_matrix(parts, (table.n_rows, self.width))

    def _by_columns(self, table: Table) -> Any:
        n_rows, n_terms = table.n_rows, len(self.terms)
        memory.require(3 * n_rows * n_terms // 2, "The encoded frame")
        columns = {label: field.read_column(table) for label, field in self.fields.items()}
        index = np.int32 if n_rows * n_terms < 2**31 else np.int64
        indices, data = np.empty((n_rows, n_terms), index), np.empty((n_rows, n_terms))
        has_zeros = False
        for first in range(0, n_rows, _BLOCK_ROWS):
            rows = slice(first, first + _BLOCK_ROWS)
            read = {label: column(rows) for label, column in columns.items()}
            places, values = np.empty(indices[rows].shape[::-1], index), data[rows]
            values.fill(1)
            for k, term in enumerate(self.terms):
                places[k], value = term.entry(read)
                places[k] += term.start
                is_full = bool(np.all(value))
                has_zeros |= not is_full
                if not is_full or isinstance(term, Number):
                    values[:, k] = value
            indices[rows] = places.T
        indptr = np.arange(n_rows + 1, dtype=index) * n_terms
        X = sp.csr_matrix((data.ravel(), indices.ravel(), indptr), (n_rows, self.width))
        if has_zeros:
            X.eliminate_zeros()
        if any(isinstance(term, Hashed) for term in self.terms):
            X.sum_duplicates()
        return X


def _saved(part: Field | Term) -> tuple[str, dict[str, Any]]:
    state = {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
    return type(part).__name__, state
