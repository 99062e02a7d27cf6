"""Some columns of a sparse matrix, copied by rows in two parts: the frequent ones, and the rest.

The columns are renumbered by frequency and their indices narrowed, so that a pass finds most of
its coefficients in the cache. Nearby rows are sorted by the lengths of their parts, since the
processor otherwise mispredicts the end of each short loop, which doubles the time of a pass.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.layouts import CsrRows, Layout, entry, n_entries, n_rows, span, sparse_rows
from fastlr.matrix.rows import prefetch_coefficients, prefetch_row
from fastlr.runtime.jit import kernel
from fastlr.runtime.types import Array

BLOCK = 2048  # So many rows are sorted together. Their entries of a vector stay in the cache.


class Split(NamedTuple):
    """Row i of both parts is row `order[i]` of the matrix."""

    head: Layout
    tail: Layout
    order: Array


def split_columns(X: Layout, places: Array, n_head: int, n_tail: int) -> Split:
    """Column j goes to `places[j] - 1` of the head and tail side by side, or is dropped if 0."""
    room = n_entries(X) + 1  # Pages that are never written cost nothing.
    parts = []
    for width in n_head, n_tail:
        indptr = np.zeros(n_rows(X) + 1, np.uint32 if room < 2**32 else np.uint64)
        indices = np.empty(room, np.uint16 if width <= 2**16 else np.uint32)
        values = np.empty(room, X.values.dtype) if isinstance(X, CsrRows) else None
        parts.append((indptr, indices, values))
    order = _order_by_lengths(X, places, n_head)
    _split(X, order, places, np.uint32(n_head), *parts[0], *parts[1])
    head, tail = (
        sparse_rows(
            indptr, indices[: indptr[-1]], values if values is None else values[: indptr[-1]], width
        )
        for (indptr, indices, values), width in zip(parts, (n_head, n_tail), strict=True)
    )
    return Split(head, tail, order)


def _order_by_lengths(X: Layout, places: Array, n_head: int) -> Array:
    n = n_rows(X)
    keys = np.full((-(-n // BLOCK), BLOCK), 2**16 - 1, np.uint16)  # The padding sorts last.
    _fill_keys(X, places, np.uint32(n_head), keys.ravel()[:n])
    order = np.argsort(keys, kind="stable")
    order += BLOCK * np.arange(len(keys))[:, None]
    return order.ravel()[:n].astype(np.uint32 if n < 2**32 else np.uint64)


@kernel
def _fill_keys(X: Any, places: Array, n_head: Any, keys: Array) -> None:
    """A row's key has the length of its head in one byte, and that of its tail in the other."""
    for i in range(len(keys)):
        kept = in_tail = 0
        start, stop = span(X, i)
        for k in range(start, stop):
            place = places[entry(X, i, k)[0]]
            kept += place != 0
            in_tail += place > n_head
        keys[i] = 256 * min(kept - in_tail, 255) + min(in_tail, 255)


@kernel
def _split(
    X: Any,
    order: Array,
    places: Array,
    n_head: Any,
    head_indptr: Array,
    head_indices: Array,
    head_values: Any,
    tail_indptr: Array,
    tail_indices: Array,
    tail_values: Any,
) -> None:
    in_head = in_tail = np.uint64(0)
    for position, i in enumerate(order):
        prefetch_row(X, min(position + BLOCK, len(order) - 1))  # the next block, in its own order
        start, stop = span(X, i)
        for k in range(start, stop):
            j, x = entry(X, i, k)
            place = places[j]
            # Always write and sometimes advance, since a branch would be mispredicted.
            head_indices[in_head] = place - np.uint32(1)
            tail_indices[in_tail] = place - np.uint32(1) - n_head
            if head_values is not None:
                head_values[in_head] = tail_values[in_tail] = x
            in_head += np.uint64((place != 0) & (place <= n_head))
            in_tail += np.uint64(place > n_head)
        head_indptr[position + 1], tail_indptr[position + 1] = in_head, in_tail


@kernel
def transfer(
    source: Layout, amounts: Array, weights: Array, rows: Array, target: Layout, out: Array
) -> None:
    """Add `weights * ([source, 1] @ amounts)` to `rows`, and `[target, 1].T @ rows` to `out`."""
    total = 0.0
    for i in range(len(rows)):
        prefetch_coefficients(source, min(i + 8, len(rows) - 1), amounts)
        prefetch_coefficients(target, min(i + 8, len(rows) - 1), out)
        score = amounts[source.n_columns]
        start, stop = span(source, i)
        for k in range(start, stop):
            j, x = entry(source, i, k)
            score += x * amounts[j]
        rows[i] = value = rows[i] + weights[i] * score
        total += value
        start, stop = span(target, i)
        for k in range(start, stop):
            j, x = entry(target, i, k)
            out[j] += x * value
    out[target.n_columns] += total
