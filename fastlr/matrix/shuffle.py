"""Random orders for sweeps and epochs, several times faster than NumPy's."""

import numpy as np

from fastlr.runtime.jit import kernel
from fastlr.runtime.types import Array


class Shuffler:
    def __init__(self, seed: int) -> None:
        self._state = np.array([(2 * seed + 1) * 0x9E3779B97F4A7C15 % 2**64], np.uint64)

    def shuffle(self, order: Array) -> Array:
        """Shuffle a uint32 array in place, and return it."""
        _shuffle(order, self._state)
        return order


@kernel
def _shuffle(order: Array, state: Array) -> None:
    """Fisher-Yates, on the high bits of Knuth's linear congruential generator."""
    bits = state[0]
    for last in range(1, len(order)):
        bits = bits * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((bits >> np.uint64(32)) * np.uint64(last + 1)) >> np.uint64(32)
        order[last], order[other] = order[other], order[last]
    state[0] = bits
