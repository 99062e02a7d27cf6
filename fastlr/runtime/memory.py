"""Refusal of allocations that cannot succeed."""

from functools import cache

SURELY_FITS = 2**28  # bytes; below this, asking the system costs more than it saves


@cache
def installed() -> int:
    """Return the machine's memory in bytes."""
    import psutil

    return int(psutil.virtual_memory().total)


def fits(n_floats: float) -> bool:
    return 8 * n_floats < SURELY_FITS or 8 * n_floats < installed()


def require(n_floats: float, purpose: str, advice: str = "") -> None:
    """Raise MemoryError, with the size needed, unless this many float64 values fit."""
    if not fits(n_floats):
        raise MemoryError(
            f"{purpose} needs {8 * n_floats / 2**30:,.1f} GiB, and this machine has "
            f"{installed() / 2**30:,.1f} GiB. {advice}".strip()
        )
