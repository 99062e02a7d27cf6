"""A frame with strings or categories, encoded and ready for a fit."""

from typing import Any

import numpy as np

from fastlr.frames.learning import Recipe, learn
from fastlr.frames.tables import Table, as_table
from fastlr.frames.terms import Number
from fastlr.runtime.types import EPSILON
from fastlr.validation.blocks import is_dask
from fastlr.validation.frames import has_only_number_types, is_frame, is_records
from fastlr.validation.prepared import Prepared


def table_to_encode(X: Any) -> Table | None:
    """Return X as a table, if it is a list of dicts or a frame with strings or categories."""
    if is_records(X):
        return as_table(X)
    if not is_frame(X) or is_dask(X) or has_only_number_types(X):
        return None
    table = as_table(X)
    return None if all(map(table.holds_numbers, table.labels)) else table


class PreparedFrame(Prepared):
    """Each feature's label is that of its column, so what is given by name goes to all levels."""

    def __init__(self, table: Table, recipe: Recipe) -> None:
        self.encoding = learn(table, recipe)
        if not self.encoding.width:
            raise ValueError("X has 0 feature(s): each of its columns has a single level.")
        self.matrix = self.encoding.matrix(table)
        super().__init__(self.matrix)
        self.column_labels = self.encoding.sources()
        self._precisions = precisions = np.full(self.shape[1], EPSILON)
        for term in self.encoding.terms:
            if isinstance(term, Number):
                precisions[term.start] = table.precision(term.label)

    @property
    def feature_names(self) -> list[str]:
        return list(self.encoding.names())
