"""How one column of the input is read: as numbers, or as the codes of its levels.

A field reads one value with `read`, and a whole column with `read_column`.
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastlr.frames.hashing import hash_level, spelled
from fastlr.frames.tables import Categories, Table
from fastlr.frames.values import Level, as_level, as_number, kind_of, refuse_change
from fastlr.runtime.types import Array
from fastlr.validation.values import LARGEST, check_finite

type Column = Callable[[slice], Array]  # It gives what was read for a block of rows.


@dataclass
class NumberField:
    label: Any
    allows_missing: bool

    def read(self, value: Any) -> float:
        number = as_number(value, self.label)
        if not (abs(number) <= LARGEST or (self.allows_missing and math.isnan(number))):
            self._check(np.array([number]))
        return number

    def read_column(self, table: Table) -> Column:
        numbers = table.numbers(self.label)
        self._check(numbers)
        return numbers.__getitem__

    def _check(self, numbers: Array) -> None:
        if self.allows_missing:
            numbers = np.array([np.fmin.reduce(numbers), np.fmax.reduce(numbers)])
            numbers = numbers[~np.isnan(numbers)]
        check_finite(numbers, f"In column {self.label!r}, X")


@dataclass
class CategoryField:
    """A level's code is its place in `levels`, and that of any other is `len(levels)`."""

    label: Any
    kinds: list[str]  # of the values in the fit
    from_objects: bool
    edges: list[float] | None  # of bins, whose numbers are then the levels
    levels: list[Level] | None  # With None, a level's code is its hash.
    refuses_unseen: bool

    @cached_property
    def _places(self) -> dict[Level, int]:
        return {level: place for place, level in enumerate(self.levels or ())}

    @cached_property
    def _spelled_label(self) -> bytes:
        return spelled(as_level(self.label, self.label))

    @property
    def n_codes(self) -> int:
        return len(self._places) + 1

    def read(self, value: Any) -> int:
        if type(value) is str and (place := self._places.get(value)) is not None:
            return place
        if self.edges is None:
            level = as_level(value, self.label)
            self._check_kinds([level])
        else:
            number = NumberField(self.label, True).read(value)
            level = None if math.isnan(number) else bisect_right(self.edges, number)
        return self._code(level)

    def read_column(self, table: Table) -> Column:
        levels, codes, _ = categories(table, self.label, self.edges)
        self._check_kinds(levels)
        dtype = np.uint64 if self.levels is None else np.int64
        lookup = np.fromiter(map(self._code, levels), dtype, len(levels))
        return lambda rows: lookup.take(codes[rows])

    def unseen(self, table: Table) -> set[Level]:
        """Return the levels in the table's column that have no code of their own."""
        return {level for level in table.categories(self.label).levels if level not in self._places}

    def names(self) -> list[str]:
        """Return a name for each level."""
        return [self._name(level) for level in self.levels or ()]

    def _name(self, level: Any) -> str:
        if level is None:
            return f"{self.label} is missing"
        if self.edges is None:
            # Quotes tell "1" from 1, where a column holds both kinds.
            return f"{self.label}={level!r}" if len(self.kinds) > 1 else f"{self.label}={level}"
        low = self.edges[level - 1] if level else -math.inf
        high = self.edges[level] if level < len(self.edges) else math.inf
        return f"{self.label} in [{low:.10g}, {high:.10g})"

    def _code(self, level: Level) -> int:
        if self.levels is None:
            return hash_level(self._spelled_label, level)
        place = self._places.get(level)
        if place is None and self.refuses_unseen:
            what = "a missing value" if level is None else f"the level {level!r}"
            raise ValueError(
                f"X's column {self.label!r} has {what}, which the fit did not see. Without a "
                "penalty it would pass for the reference level. Drop these rows, or fit a penalty."
            )
        return len(self.levels) if place is None else place

    def _check_kinds(self, levels: list[Level]) -> None:
        """Raise if there are values, and none is of a kind that the fit saw."""
        other = None
        for level in levels:
            if level is not None:
                if not self.kinds or kind_of(level) in self.kinds:
                    return
                other = level
        if other is not None:
            refuse_change(self.label, " and ".join(self.kinds), other)


def categories(table: Table, label: Any, edges: list[float] | None) -> Categories:
    """Return a column's own categories, or its bins if there are `edges`."""
    if edges is None:
        return table.categories(label)
    numbers = NumberField(label, True).read_column(table)(slice(None))
    bins: list[Level] = [*range(len(edges) + 1), None]
    codes = np.searchsorted(edges, numbers, "right")
    codes[np.isnan(numbers)] = len(bins) - 1
    occurs = np.bincount(codes) > 0
    renumbered = (np.cumsum(occurs) - 1).astype(np.min_scalar_type(len(bins)))
    return Categories([bins[k] for k in np.flatnonzero(occurs)], renumbered.take(codes), False)
