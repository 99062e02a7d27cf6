"""Row shards on the workers of a Dask cluster. Only a fit to a Dask array imports this module.

Dask holds one future for each block of rows, and nothing else outlives a round. What `apply`
derives from a block is a recipe on the client, and a memo beside the block. A block that moves,
or is rebuilt after its worker died, has lost its memo and follows the recipe again.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import count
from operator import add
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakSet

import cloudpickle
from dask.sizeof import sizeof

from fastlr.runtime.threads import open_pool

FAN_IN = 8  # results that one task adds up, and the most that the client receives for a sum
INLINE_BYTES = 100_000  # a longer message goes once to each worker, and not with every task


class Block:
    """A worker's rows, with the shards that were derived from them and are still in use."""

    def __init__(self, rows: Any) -> None:
        self.rows = rows
        self.memo: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self.rows,)

    def __sizeof__(self) -> int:
        """Dask reads this to see that a task should come to the block, and not the reverse."""
        return sizeof(self.rows)


class ClusterShards:
    """Shards that follow from futures of `Block`s. A sum takes a round at most; `apply` is free."""

    def __init__(self, client: Any, blocks: Sequence[Any]) -> None:
        self._client, self._blocks = client, blocks
        self._recipe: dict[int, Any] = {}  # a message for each step, under the step's number
        self._family = _Family()
        self._usual: dict[CodeType, Callable[..., Any]] = {}
        self._asked: set[CodeType] = set()
        self._answers: dict[CodeType, Any] = {}

    def __len__(self) -> int:
        return len(self._blocks)

    def apply(self, function: Callable[..., Any], *args: Any) -> "ClusterShards":
        child, family = ClusterShards(self._client, self._blocks), self._family
        child._recipe = self._recipe | {next(family.numbers): self._message(function, *args)}
        child._family, child._usual = family, family.usual[function.__code__]
        family.members.add(child)
        return child

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        """A solver asks the same of one point after another: its value, its gradient and so on.

        So the sums without arguments that were wanted of earlier shards of this kind come along.
        """
        if args or not isinstance(function, FunctionType) or function.__closure__:
            return self._round([(function, *args)])[0]
        wanted = function.__code__
        if wanted not in self._answers:
            self._usual[wanted] = function
            codes = [code for code in self._usual if code == wanted or code not in self._asked]
            self._asked.update(codes)
            answers = self._round([(self._usual[code],) for code in codes])
            self._answers.update(zip(codes, answers, strict=True))
        return self._answers.pop(wanted)

    peek = sum

    def each(self, function: Callable[..., Any], items: Sequence[Any]) -> list[Any]:
        return self._client.gather(self._submit([self._message(function, item) for item in items]))

    def _round(self, calls: list[tuple[Any, ...]]) -> list[Any]:
        parts = self._submit([self._message(_call_all, calls)] * len(self))
        while len(parts) > FAN_IN:
            groups = [parts[k : k + FAN_IN] for k in range(0, len(parts), FAN_IN)]
            parts = self._client.map(_add_up, groups, key="fastlr-add", pure=False)
        return _add_up(self._client.gather(parts))

    def _message(self, *call: Any) -> Any:
        """Pickle a call once. Scattering it would be quicker, but could not be repeated."""
        message = cloudpickle.dumps(call)
        if len(message) <= INLINE_BYTES:
            return message
        return self._client.submit(bytes, message, pure=False)

    def _submit(self, messages: list[Any]) -> list[Any]:
        in_use = frozenset(max(shards._recipe) for shards in self._family.members)
        shared = [_Steps(tuple(self._recipe), in_use), *self._recipe.values()]
        steps, *recipe = ([item] * len(self) for item in shared)
        return self._client.map(
            _run, self._blocks, steps, messages, *recipe, key="fastlr-round", pure=False
        )


class _Family:
    """What the shards that descend from the same blocks share."""

    def __init__(self) -> None:
        self.numbers = count()
        self.members: WeakSet[ClusterShards] = WeakSet()
        self.usual: dict[CodeType, Any] = defaultdict(dict)  # sums, by the shards' last step


class _Steps:
    """The numbers of a recipe's steps, and of all those whose results are worth a memo."""

    def __init__(self, numbers: tuple[int, ...], in_use: frozenset[int]) -> None:
        self.numbers, self.in_use = numbers, in_use


def _run(block: Block, steps: _Steps, message: bytes, *recipe: bytes) -> Any:
    memo = block.memo = {k: shard for k, shard in block.memo.items() if k in steps.in_use}
    done = max((at + 1 for at, k in enumerate(steps.numbers) if k in memo), default=0)
    shard = memo[steps.numbers[done - 1]] if done else block.rows
    with open_pool(1):
        for k, step in zip(steps.numbers[done:], recipe[done:], strict=True):
            shard = _call(step, shard)
            if k in steps.in_use:
                memo[k] = shard
        return _call(message, shard)


def _call(message: bytes, shard: Any) -> Any:
    function, *args = cloudpickle.loads(message)
    return function(shard, *args)


def _call_all(shard: Any, calls: list[tuple[Any, ...]]) -> list[Any]:
    return [function(shard, *args) for function, *args in calls]


def _add_up(parts: list[list[Any]]) -> list[Any]:
    """Not in place: Dask may run a task twice."""
    return [reduce(add, terms) for terms in zip(*parts, strict=True)]
