"""Row shards on the workers of a Dask cluster.

Dask holds one future for each block of rows, and nothing else outlives a round. The client records
each step of `apply` as a shard's lineage, and the worker caches its result beside the block. A
block that moves, or is rebuilt after its worker died, has lost its cache and repeats the steps.
"""

from collections.abc import Callable, Sequence
from copy import copy
from functools import reduce
from itertools import count
from operator import add
from typing import Any
from weakref import WeakSet

import cloudpickle
from dask.sizeof import sizeof

from fastlr.runtime.threads import open_pool

FAN_IN = 8  # One task adds up this many results, and the client receives no more for a sum.
INLINE_BYTES = 100_000  # A longer message goes once to each worker, and not with every task.


class Block:
    """A worker's rows, with the shards that were derived from them and are still in use."""

    def __init__(self, rows: Any) -> None:
        self.rows = rows
        self.cache: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self.rows,)

    def __sizeof__(self) -> int:
        """Dask reads this to see that a task should come to the block, and not the reverse."""
        return sizeof(self.rows)


class ClusterShards:
    """Shards that derive from futures of `Block`s. Each sum takes one round, and `apply` none."""

    def __init__(self, client: Any, blocks: Sequence[Any]) -> None:
        self._client = client
        self._blocks = blocks
        self._lineage: dict[int, Any] = {}  # It has a message for each step, by the step's number.
        # All shards that derive from the same blocks share these two.
        self._step_numbers = count()
        self._live: WeakSet[ClusterShards] = WeakSet()

    def __len__(self) -> int:
        return len(self._blocks)

    def apply(self, function: Callable[..., Any], *args: Any) -> ClusterShards:
        derived = copy(self)
        derived._lineage = self._lineage | {
            next(self._step_numbers): self._message(function, *args)
        }
        self._live.add(derived)
        return derived

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        parts = self._submit([self._message(function, *args)] * len(self))
        while len(parts) > FAN_IN:
            groups = [parts[k : k + FAN_IN] for k in range(0, len(parts), FAN_IN)]
            parts = self._client.map(_add_up, groups, key="fastlr-add", pure=False)
        return _add_up(self._client.gather(parts))

    peek = sum

    def each(self, function: Callable[..., Any], items: Sequence[Any]) -> list[Any]:
        return self._client.gather(self._submit([self._message(function, item) for item in items]))

    def _message(self, *call: Any) -> Any:
        """Pickle a call once. Scattering it would be quicker, but could not be repeated."""
        message = cloudpickle.dumps(call)
        if len(message) <= INLINE_BYTES:
            return message
        return self._client.submit(bytes, message, pure=False)

    def _submit(self, messages: list[Any]) -> list[Any]:
        in_use = frozenset(max(shards._lineage) for shards in self._live)
        shared = [_Steps(tuple(self._lineage), in_use), *self._lineage.values()]
        steps, *lineage = ([item] * len(self) for item in shared)
        return self._client.map(
            _run, self._blocks, steps, messages, *lineage, key="fastlr-round", pure=False
        )


class _Steps:
    """The numbers of a lineage's steps, and of all those whose results are worth caching."""

    def __init__(self, numbers: tuple[int, ...], in_use: frozenset[int]) -> None:
        self.numbers = numbers
        self.in_use = in_use


def _run(block: Block, steps: _Steps, message: bytes, *lineage: bytes) -> Any:
    cache = {k: shard for k, shard in block.cache.items() if k in steps.in_use}
    block.cache = cache
    done = max((at + 1 for at, k in enumerate(steps.numbers) if k in cache), default=0)
    shard = cache[steps.numbers[done - 1]] if done else block.rows
    with open_pool(1):
        for k, step in zip(steps.numbers[done:], lineage[done:], strict=True):
            shard = _call(step, shard)
            if k in steps.in_use:
                cache[k] = shard
        return _call(message, shard)


def _call(message: bytes, shard: Any) -> Any:
    function, *args = cloudpickle.loads(message)
    return function(shard, *args)


def _add_up(parts: list[Any]) -> Any:
    """Add without changing the parts, since Dask may run a task twice."""
    return reduce(add, parts)
