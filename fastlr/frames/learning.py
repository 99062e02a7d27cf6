"""Learns an encoding from a table: its levels, crosses, bins, means and scales."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastlr.frames.encoding import Encoding, Field
from fastlr.frames.fields import CategoryField, NumberField, categories
from fastlr.frames.tables import Table
from fastlr.frames.terms import Cross, Hashed, Indicators, MissingFlag, Number, Term, cross_key
from fastlr.frames.values import Level, kind_of

_LARGEST_KEY = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Recipe:
    """What to make of the columns. The defaults give indicators beside untouched numbers."""

    categorical: Collection[Any] = ()
    crosses: Collection[tuple[Any, ...]] = ()
    bins: Mapping[Any, int] = field(default_factory=dict)
    min_count: int = 1
    hash_bits: int | None = None
    standardize: bool = False
    fills_missing: bool = False
    unpenalized: Collection[Any] = ()  # These columns get a reference level.
    intercept: bool = True
    stream: bool = False  # whether the table is only the first of many batches


def learn(table: Table, recipe: Recipe) -> Encoding:
    fields: dict[Any, Field] = {}
    terms: list[Term] = []
    start = 0 if recipe.hash_bits is None else 1 << recipe.hash_bits
    has_constant = recipe.intercept
    for label in table.labels:
        is_category = label in recipe.categorical or label in recipe.bins
        if not is_category and table.holds_numbers(label):
            fields[label] = NumberField(label, recipe.fills_missing)
            terms += (added := _number_terms(table, label, start, recipe))
            start += len(added)
            continue
        fields[label], has_pool = _category_field(table, label, recipe)
        if recipe.hash_bits is not None:
            terms.append(Hashed((label,), 0, recipe.hash_bits))
            continue
        has_reference = label in recipe.unpenalized and has_constant
        # Without an intercept, the first unpenalised column keeps every level and stands in for it.
        has_constant |= label in recipe.unpenalized
        terms.append(Indicators(label, start, _size(fields[label]) - 1, has_reference, has_pool))
        start += terms[-1].width
    for labels in recipe.crosses:
        sizes = tuple(_size(fields[label]) for label in labels)
        if recipe.hash_bits is not None:
            terms.append(Hashed(labels, 0, recipe.hash_bits))
            continue
        read = {label: fields[label].read_column(table)(slice(None)) for label in labels}
        terms.append(_cross(read, sizes, start, recipe.min_count))
        start += terms[-1].width
    return Encoding(list(fields.values()), terms)


def _size(field: Field) -> int:
    if isinstance(field, NumberField):
        raise ValueError(
            f"crosses needs categories, but column {field.label!r} holds numbers. "
            "List it in `categorical`, or give it `bins`."
        )
    return field.n_codes


def _present(table: Table, label: Any) -> Any:
    """Return a column's numbers without the missing ones."""
    numbers = NumberField(label, True).read_column(table)(slice(None))
    missing = np.isnan(numbers)
    return numbers[~missing] if missing.any() else numbers


def _number_terms(table: Table, label: Any, start: int, recipe: Recipe) -> list[Term]:
    if not recipe.fills_missing:
        return [Number(label, start, 0.0, 1.0, None)]
    present = _present(table, label)
    is_constant = not len(present) or present.min() == present.max()
    # The mean of a constant may be rounded, and scaling would blow that up.
    mean = float(present[:1].sum() if is_constant else present.mean())
    scale = 1.0 if is_constant else float(present.std()) or 1.0
    number = Number(label, start, *((mean, scale) if recipe.standardize else (0.0, 1.0)), mean)
    # A stream may have its first missing value after the fit.
    is_flagged = len(present) < table.n_rows or recipe.hash_bits is not None
    return [number, MissingFlag(label, start + 1)] if is_flagged else [number]


def _category_field(table: Table, label: Any, recipe: Recipe) -> tuple[CategoryField, bool]:
    """Return the field, and whether it left out any rare levels."""
    edges = _edges(_present(table, label), recipe.bins[label]) if label in recipe.bins else None
    found, codes, from_objects = categories(table, label, edges)
    declared = table.declared_levels(label) if edges is None else []
    one_of_each_type = {type(level): level for level in found + declared if level is not None}
    kinds = sorted(set(map(kind_of, one_of_each_type.values())))
    if recipe.hash_bits is not None:
        return CategoryField(label, kinds, from_objects, edges, None, False), False
    kept = seen = set(found)
    if recipe.stream:  # A later batch may bring a declared level, or the first missing value.
        kept = seen = {*found, *declared, None}
    if recipe.min_count > 1 and edges is None:
        counts = dict.fromkeys(found, 0)
        for level, count in zip(found, np.bincount(codes).tolist(), strict=True):
            counts[level] += count
        kept = {level for level, count in counts.items() if count >= recipe.min_count}
    levels = _ordered(kept, declared, is_mixed=len(kinds) > 1)
    field = CategoryField(label, kinds, from_objects, edges, levels, label in recipe.unpenalized)
    return field, len(kept) < len(seen)


def _ordered(levels: set[Level], declared: list[Level], is_mixed: bool) -> list[Level]:
    """Put the declared levels first, then the others sorted, and the missing value last."""
    first = [level for level in dict.fromkeys(declared) if level in levels and level is not None]
    rest: list[Any] = list(levels.difference(first, [None]))
    rest.sort(key=(lambda level: (kind_of(level), level)) if is_mixed else None)
    return first + rest + [None] * (None in levels)


def _edges(numbers: Any, n_bins: int) -> list[float]:
    """Return the lowest value of each bin but the first. Ties may leave fewer bins."""
    ordered = np.sort(numbers)
    if not len(ordered):
        return []
    n_bins = min(n_bins, len(ordered))
    quantiles = ordered[np.arange(1, n_bins) * len(ordered) // n_bins]
    # An edge at the least value would part nothing, so it moves up to the next one.
    above = ordered[ordered.searchsorted(ordered[0], "right") :]
    return np.unique(np.maximum(quantiles, above[0])).tolist() if len(above) else []


def _cross(read: dict[Any, Any], sizes: tuple[int, ...], start: int, min_count: int) -> Cross:
    labels = tuple(read)
    if math.prod(sizes) >= _LARGEST_KEY:
        raise ValueError(f"The cross {labels} has too many combinations to number. Use hash_bits.")
    keys, counts = np.unique(cross_key(read, labels, sizes), return_counts=True)
    kept = counts >= min_count
    for codes, size in zip(np.unravel_index(keys, sizes), sizes, strict=True):
        kept &= codes < size - 1  # The last code stands for all rare levels.
    return Cross(labels, start, sizes, np.append(keys[kept], _LARGEST_KEY), not kept.all())
