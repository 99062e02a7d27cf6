"""A frame with strings or categories, encoded and ready for a fit."""

from typing import Any

import numpy as np

from fastlr.frames.fields import NumberField
from fastlr.frames.learning import Recipe, learn
from fastlr.frames.tables import Table, as_table
from fastlr.frames.terms import Number
from fastlr.runtime.types import EPSILON, Array
from fastlr.validation.blocks import is_dask
from fastlr.validation.frames import has_only_number_types, is_frame, is_records
from fastlr.validation.prepared import Prepared


def _without_penalty(labels: list[Any], penalty_factor: Any) -> set[Any]:
    if hasattr(penalty_factor, "items"):
        return {label for label, factor in penalty_factor.items() if not np.any(factor)}
    return set() if penalty_factor is None or np.any(penalty_factor) else set(labels)


def table_to_encode(X: Any) -> Table | None:
    """Return X as a table, if it is a list of dicts or a frame with strings or categories."""
    if is_records(X):
        return as_table(X)
    if not is_frame(X) or is_dask(X) or has_only_number_types(X):
        return None
    table = as_table(X)
    return None if all(map(table.holds_numbers, table.labels)) else table


def numbers_of_records(X: Any, labels: list[Any]) -> Array:
    """Return these entries of each dict as a row of an array."""
    fields = [NumberField(label, allows_missing=False) for label in labels]
    rows = as_table(X).rows(labels)
    return np.array([[field.read(row[field.label]) for field in fields] for row in rows])


class PreparedFrame(Prepared):
    """Each feature's label is that of its column, so what is given by name goes to all levels."""

    def __init__(
        self, table: Table, penalty_factor: Any, intercept: bool, stream: bool = False
    ) -> None:
        free = _without_penalty(table.labels, penalty_factor)
        recipe = Recipe(unpenalized=free, intercept=intercept, stream=stream)
        self.encoding = learn(table, recipe)
        if not self.encoding.width:
            raise ValueError("X has 0 feature(s): each of its columns has a single level.")
        self.matrix = self.encoding.matrix(table)
        super().__init__(self.matrix)
        self.column_labels = self.encoding.sources
        self._precisions = precisions = np.full(self.shape[1], EPSILON)
        for term in self.encoding.terms:
            if isinstance(term, Number):
                precisions[term.start] = table.precision(term.label)

    @property
    def feature_names(self) -> list[str]:
        return list(self.encoding.names())
