"""The hash of levels and crosses. Stored models depend on it, so it must never change."""

from hashlib import blake2b
from typing import Any

from fastlr.frames.values import Level

_MASK = 2**64 - 1
_ODD = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio, whose multiples spread evenly


def spelled(level: Level) -> bytes:
    """Return bytes that are equal only for equal levels, and that say where they end."""
    if level is None:
        return b"m"
    if isinstance(level, str):
        tag, body = b"s", level.encode("utf-8", "surrogatepass")
    elif isinstance(level, bytes):
        tag, body = b"b", level
    elif isinstance(level, float):
        tag, body = b"f", level.hex().encode()
    else:
        tag, body = b"i", b"%d" % level
    return b"%b%d:%b" % (tag, len(body), body)


def hash_level(column: bytes, level: Level) -> int:
    """Return 64 bits for a level of the column whose label is so spelled."""
    return int.from_bytes(blake2b(column + spelled(level), digest_size=8).digest(), "little")


def hash_pair(first: Any, second: Any) -> Any:
    """Combine two hashes, which are Python integers or arrays of uint64."""
    return _mix(_mix(first) ^ second)


def _mix(bits: Any) -> Any:
    return ((bits ^ (bits >> 32)) * _ODD) & _MASK
