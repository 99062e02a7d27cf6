"""Row shards: the seam that lets one solver run on one core, on many, or on a cluster."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add, iadd
from typing import Any, Protocol

from fastlr.runtime.threads import Pool


class Sums(tuple[Any, ...]):
    """Several sums that travel together. They add up entry by entry."""

    def __add__(self, other: Any) -> Sums:
        return Sums(map(add, self, other, strict=True))


class Shards(Protocol):
    """Pieces of the data, wherever they live. Functions must leave their arguments unchanged."""

    def __len__(self) -> int: ...

    def apply(self, function: Callable[..., Any], *args: Any) -> Shards:
        """Return `function(shard, *args)` as new shards, which stay where the old ones are."""

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        """Return the sum of `function(shard, *args)`. Lists add up to one list, in order.

        The results must be new objects: they may be added up in place.
        """

    def peek(self, function: Callable[..., Any], *args: Any) -> Any:
        """Do as `sum`, for a function too quick to be worth another thread."""

    def each(self, function: Callable[..., Any], items: Sequence[Any]) -> list[Any]:
        """Return `function(shard, item)` for each shard and its own item."""


class LocalShards:
    """Shards in this process, one for each thread of a pool."""

    def __init__(self, parts: Sequence[Any], pool: Pool) -> None:
        self.parts = parts
        self.pool = pool

    def __len__(self) -> int:
        return len(self.parts)

    def zip(self, others: Sequence[Any]) -> LocalShards:
        return LocalShards(list(zip(self.parts, others, strict=True)), self.pool)

    def apply(self, function: Callable[..., Any], *args: Any) -> LocalShards:
        return LocalShards(self.pool.map(lambda part: function(part, *args), self.parts), self.pool)

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        return reduce(iadd, self.apply(function, *args).parts)

    def peek(self, function: Callable[..., Any], *args: Any) -> Any:
        return reduce(add, (function(part, *args) for part in self.parts))

    def each(self, function: Callable[..., Any], items: Sequence[Any]) -> list[Any]:
        return list(self.zip(items).apply(lambda pair: function(*pair)).parts)
