"""Parts and extensions of dense square matrices."""

import numpy as np

from fastlr.runtime.jit import kernel
from fastlr.runtime.types import Array


def enlarged(array: Array, side: int) -> Array:
    """Return a vector or a square matrix with room for more, which is left unset."""
    out = np.empty((side,) * array.ndim, array.dtype)
    out[tuple(map(slice, array.shape))] = array
    return out


def submatrix(matrix: Array, positions: Array) -> Array:
    out = np.empty((len(positions), len(positions)))
    _gather(np.ascontiguousarray(matrix), positions.astype(np.uint32), out)
    return out


@kernel
def _gather(matrix: Array, positions: Array, out: Array) -> None:
    for i in range(len(out)):
        row = matrix[positions[i]]
        for j in range(len(out)):
            out[i, j] = row[positions[j]]
