"""Refusal of allocations that cannot succeed."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

lazy import psutil

SURELY_FITS = 2**27  # Below this many bytes, asking the system costs more than it saves.

# Linux lists a process's control groups in the first, and keeps their limits under the second.
MEMBERSHIPS = Path("/proc/self/cgroup")
CONTROL_GROUPS = Path("/sys/fs/cgroup")
# The file that holds the limit, by the name of the hierarchy: "" in version 2, "memory" in 1.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


@cache
def installed() -> int:
    """Return the machine's memory in bytes."""
    return int(psutil.virtual_memory().total)


def limit() -> int:
    """Return the most bytes that this process may use: the machine's, or its container's."""
    return min([installed(), *_container_limits()])


def _container_limits() -> Iterator[int]:
    """Yield the limits of this process's control group and of those above it. psutil has none."""
    try:
        memberships = MEMBERSHIPS.read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, hierarchy, path = line.split(":", 2)
        if hierarchy not in _LIMIT_FILES:
            continue
        group = Path(path.lstrip("/"))
        for level in group, *group.parents:
            file = CONTROL_GROUPS / hierarchy / level / _LIMIT_FILES[hierarchy]
            # A container does not show every level, and one without a limit holds "max".
            with suppress(OSError, ValueError):
                yield int(file.read_text())


def fits(n_floats: float) -> bool:
    size = 8 * n_floats  # The limit is read from files, so it is asked for last.
    return size < SURELY_FITS or (size < installed() and size < limit())


def require(n_floats: float, purpose: str, advice: str = "") -> None:
    """Raise MemoryError, with the size needed, unless this many float64 values fit."""
    if not fits(n_floats):
        raise MemoryError(
            f"{purpose} needs {8 * n_floats / 2**30:,.1f} GiB, and this machine has "
            f"{limit() / 2**30:,.1f} GiB for this process. {advice}".strip()
        )
