"""Terms: runs of the matrix's columns, in each of which a row has at most one entry.

`entry` takes what the fields read, by label, and returns the entry's column within the term and
its value. It works alike on one row's scalars and on a block's arrays. A value of zero is no
entry, whatever its column.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from fastlr.frames.hashing import hash_pair
from fastlr.runtime.types import Array

type Read = dict[Any, Any]


@dataclass
class Number:
    """A standardised number."""

    label: Any
    start: int
    mean: float
    scale: float
    fill: float | None  # what a missing number becomes
    width = 1

    def entry(self, read: Read) -> tuple[Any, Any]:
        number = read[self.label]
        if self.fill is not None:
            number = np.where(number != number, self.fill, number)[()]
        return 0, (number - self.mean) / self.scale

    def names(self, fields: Read) -> list[str]:
        return [str(fields[self.label].label)]


@dataclass
class MissingFlag:
    """An indicator of a missing number."""

    label: Any
    start: int
    width = 1

    def entry(self, read: Read) -> tuple[Any, Any]:
        return 0, read[self.label] != read[self.label]

    def names(self, fields: Read) -> list[str]:
        return [f"{fields[self.label].label} is missing"]


@dataclass
class Indicators:
    """An indicator for each level, but for a reference, and perhaps one for all other levels."""

    label: Any
    start: int
    n_levels: int
    has_reference: bool
    has_pool: bool

    @property
    def width(self) -> int:
        return self.n_levels - self.has_reference + self.has_pool

    def entry(self, read: Read) -> tuple[Any, Any]:
        code = read[self.label]
        if self.has_reference:  # Its field refuses other levels.
            return code - 1, code > 0
        return code, code < self.n_levels + self.has_pool

    def names(self, fields: Read) -> list[str]:
        names: list[str] = fields[self.label].names()[self.has_reference :]
        return names + [f"{fields[self.label].label} is rare"] * self.has_pool


@dataclass
class Cross:
    """An indicator for each combination of levels, and perhaps one for all other combinations."""

    label: tuple[Any, ...]
    start: int
    sizes: tuple[int, ...]  # how many codes each field has
    keys: Array  # of the combinations, sorted, and then one that is larger than any
    has_pool: bool

    @property
    def width(self) -> int:
        return len(self.keys) - 1 + self.has_pool

    def entry(self, read: Read) -> tuple[Any, Any]:
        key, n_kept = cross_key(read, self.label, self.sizes), len(self.keys) - 1
        place = self.keys.searchsorted(key)
        found = self.keys[place] == key
        if self.has_pool:
            return np.where(found, place, n_kept)[()], True
        return place, found

    def names(self, fields: Read) -> list[str]:
        codes = np.unravel_index(self.keys[:-1], self.sizes)
        parts = [
            np.array(fields[label].names(), object)[own]
            for label, own in zip(self.label, codes, strict=True)
        ]
        pool = " & ".join(str(fields[label].label) for label in self.label) + " is rare"
        return [" & ".join(names) for names in zip(*parts, strict=True)] + [pool] * self.has_pool


def cross_key(read: Read, labels: tuple[Any, ...], sizes: tuple[int, ...]) -> Any:
    """Return the number whose digits are the fields' codes."""
    key = 0
    for label, size in zip(labels, sizes, strict=True):
        key = key * size + read[label]
    return key


@dataclass
class Hashed:
    """The indicator of a level or a combination, in columns that all such terms share."""

    label: tuple[Any, ...]
    start: int
    bits: int

    @property
    def width(self) -> int:
        return 1 << self.bits

    def entry(self, read: Read) -> tuple[Any, Any]:
        return reduce(hash_pair, [read[label] for label in self.label]) >> (64 - self.bits), True

    def names(self, fields: Read) -> list[str]:
        return [f"hash {column}" for column in range(self.width)]


type Term = Number | MissingFlag | Indicators | Cross | Hashed
