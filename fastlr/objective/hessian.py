"""The Hessian of the loss over one shard, from the curvatures that the loss left for each row."""

import numpy as np

from fastlr.matrix.layouts import Layout
from fastlr.matrix.products import gram, multiply, multiply_transposed
from fastlr.matrix.rows import add_row, dot_row, following
from fastlr.runtime.jit import inline, kernel
from fastlr.runtime.types import TINY, Array


@inline
def _mean_change(curvatures: Array, i: int, changes: Array, at: int) -> float:
    total, weighted = TINY, 0.0
    for c in range(curvatures.shape[1]):
        total += curvatures[i, c]
        weighted += curvatures[i, c] * changes[at, c]
    return weighted / total


@inline
def curve(curvatures: Array, i: int, changes: Array, at: int) -> None:
    """Multiply `changes[at]`, a change of row i's scores, by that row's Hessian."""
    if curvatures.shape[1] == 1:
        changes[at, 0] *= curvatures[i, 0]
        return
    mean = _mean_change(curvatures, i, changes, at)
    for c in range(curvatures.shape[1]):
        changes[at, c] = curvatures[i, c] * (changes[at, c] - mean)


@inline
def damp(curvatures: Array, q: float, right: Array, out: Array, at: int, width: int) -> float:
    """Solve `(I + q H) out = right` for the Hessian H of row `at`. Return `max(|out|)`."""
    if width == 1:
        out[at, 0] = right[at, 0] / (1 + q * curvatures[at, 0])
        return abs(out[at, 0])
    total, weighted, largest = TINY, 0.0, 0.0
    for c in range(width):
        share = curvatures[at, c] / (1 + q * curvatures[at, c])
        total += share
        weighted += share * right[at, c]
    for c in range(width):
        scaled = q * curvatures[at, c]
        out[at, c] = (right[at, c] + scaled * (weighted / total)) / (1 + scaled)
        largest = max(largest, abs(out[at, c]))
    return largest


@inline
def trace(curvatures: Array, at: int, width: int) -> float:
    """Return the trace of the Hessian of row `at`."""
    total, squares = TINY, 0.0
    for c in range(width):
        total += curvatures[at, c]
        squares += curvatures[at, c] ** 2
    return total if width == 1 else total - squares / total


def curve_rows(curvatures: Array, changes: Array) -> Array:
    """Return each row of `changes` times that row's Hessian."""
    if curvatures.shape[1] == 1:
        return curvatures * changes
    curved = np.array(np.broadcast_to(changes, curvatures.shape), order="C")
    _curve_rows(curvatures, curved)
    return curved


def half_curve_rows(curvatures: Array, changes: Array) -> Array:
    """Multiply `changes[i, :, k]` by a square root of row i's Hessian, for each i and k."""
    if curvatures.shape[1] > 1:
        changes = (
            changes - np.einsum("ic,ick->ik", curvatures / _totals(curvatures), changes)[:, None]
        )
    return np.sqrt(curvatures)[:, :, None] * changes


def row_diagonals(curvatures: Array) -> Array:
    """Return the diagonal of each row's Hessian."""
    if curvatures.shape[1] == 1:
        return curvatures
    return curvatures * (1 - curvatures / _totals(curvatures))


def mean_diagonals(curvatures: Array) -> Array:
    """Return the mean of the diagonal of each row's Hessian."""
    if curvatures.shape[1] == 1:
        return curvatures[:, 0]
    squares = np.einsum("ic,ic->i", curvatures, curvatures)
    totals = _totals(curvatures)[:, 0]
    return np.maximum(totals - squares / totals, 0) / curvatures.shape[1]


@kernel
def quadratic_form(curvatures: Array, changes: Array) -> float:
    """Return the loss's second derivative along these changes of the scores."""
    total = 0.0
    if curvatures.shape[1] == 1:
        for i in range(len(changes)):
            total += curvatures[i, 0] * changes[i, 0] ** 2
        return total
    for i in range(len(changes)):
        mean = _mean_change(curvatures, i, changes, i)
        for c in range(curvatures.shape[1]):
            total += curvatures[i, c] * (changes[i, c] - mean) ** 2
    return total


def hessian_product(X: Layout, curvatures: Array, direction: Array) -> Array:
    """Return the Hessian times `direction`; for a loss of one score, times each of its columns."""
    width = direction.shape[1]
    if width != curvatures.shape[1] or (X.is_dense() and width > 1):
        return multiply_transposed(X, curve_rows(curvatures, multiply(X, direction)))
    out = np.zeros_like(direction)
    _hessian_product(X, curvatures, direction, np.empty_like(direction[:1]), out)
    return out


def intercept_hessian(curvatures: Array) -> Array:
    if curvatures.shape[1] == 1:
        return curvatures.sum(keepdims=True)
    coupling = curvatures.T @ (curvatures / _totals(curvatures))
    np.fill_diagonal(coupling, 0)
    return np.diag(coupling.sum(axis=1)) - coupling


def hessian(X: Layout, curvatures: Array) -> Array:
    """Return the Hessian with respect to the flattened table of coefficients."""
    size, width = X.n_columns + 1, curvatures.shape[1]
    if width == 1:
        return gram(X, curvatures)[:, :, 0]
    # Each pair of classes has one Gram matrix, and a row of blocks sums to zero.
    weights = np.empty((len(curvatures), width * (width - 1) // 2))
    _pair_weights(curvatures, weights)
    blocks = np.zeros((size, width, size, width))
    _spread_pairs(np.ascontiguousarray(gram(X, weights)), blocks)
    return blocks.reshape(size * width, size * width)


def _totals(curvatures: Array) -> Array:
    return np.einsum("ic->i", curvatures)[:, None] + TINY


@kernel
def _pair_weights(curvatures: Array, out: Array) -> None:
    for i in range(len(out)):
        total, pair = TINY, 0
        for c in range(curvatures.shape[1]):
            total += curvatures[i, c]
        for c in range(curvatures.shape[1]):
            share = curvatures[i, c] / total
            for other in range(c):
                out[i, pair] = share * curvatures[i, other]
                pair += 1


@kernel
def _spread_pairs(grams: Array, blocks: Array) -> None:
    for j in range(len(grams)):
        for k in range(len(grams)):
            pair = 0
            for c in range(blocks.shape[1]):
                for other in range(c):
                    blocks[j, c, k, other] = blocks[j, other, k, c] = -grams[j, k, pair]
                    blocks[j, c, k, c] += grams[j, k, pair]
                    blocks[j, other, k, other] += grams[j, k, pair]
                    pair += 1


@kernel
def _curve_rows(curvatures: Array, changes: Array) -> None:
    for i in range(len(changes)):
        curve(curvatures, i, changes, i)


@kernel
def _hessian_product(
    X: Layout, curvatures: Array, direction: Array, change: Array, out: Array
) -> None:
    """Both products in one pass, while the row is in the cache."""
    for i in range(len(curvatures)):
        if curvatures[i, 0] == 0:
            continue
        for c in range(change.shape[1]):
            change[0, c] = direction[X.n_columns, c]
        dot_row(X, i, direction, change, 0)
        curve(curvatures, i, change, 0)
        add_row(X, i, following(i, len(curvatures)), change, 0, out)
        for c in range(change.shape[1]):
            out[X.n_columns, c] += change[0, c]
