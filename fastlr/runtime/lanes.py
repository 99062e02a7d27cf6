"""Lets independent fits on one matrix share their passes over it.

Each fit runs its own solver, unchanged, as a coroutine. When it needs a pass it waits, and once all
wait, one pass serves those that want the same. All of this happens on one thread, in a fixed order.
"""

import contextvars
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from greenlet import getcurrent, greenlet

from fastlr.runtime.simd import LANES


class _Request(NamedTuple):
    serve: Callable[[list[Any]], Sequence[Any]]
    key: Hashable
    item: Any
    patient: bool


class _Lane(greenlet):
    shared: dict[Hashable, Any]
    request: _Request


def run_in_lanes[Result](job: Callable[[int], Result], count: int) -> list[Result]:
    """Return `job(k)` for each k. A job that ends gives its lane to the next."""
    if count == 1:
        return [job(0)]
    results: dict[int, Result] = {}
    waiting: list[_Lane] = []
    shared: dict[Hashable, Any] = {}
    numbers = iter(range(count))

    def work() -> None:
        for k in numbers:
            results[k] = job(k)

    def resume(lane: _Lane, *answer: Any) -> None:
        lane.switch(*answer)
        if not lane.dead:
            waiting.append(lane)

    lanes = [_Lane(work) for _ in range(min(count, LANES))]
    try:
        for lane in lanes:
            lane.shared, lane.gr_context = shared, contextvars.copy_context()
            resume(lane)
        while waiting:
            serve, key, _, _ = min((lane.request for lane in waiting), key=lambda r: r.patient)
            served = [lane for lane in waiting if lane.request[:2] == (serve, key)]
            waiting[:] = [lane for lane in waiting if lane not in served]
            answers = serve([lane.request.item for lane in served])
            for lane, answer in zip(served, answers, strict=True):
                resume(lane, answer)
    finally:
        for lane in lanes:
            lane.throw()
    return [results[k] for k in range(count)]


def in_lane() -> bool:
    return isinstance(getcurrent(), _Lane)


def together[Item, Result](
    serve: Callable[[list[Item]], Sequence[Result]],
    key: Hashable,
    item: Item,
    patient: bool = False,
) -> Result:
    """Return `serve([item])[0]`, from one call for all the lanes that wait with this `key`.

    A `patient` request lets the others go first, so that their lanes may join it.
    """
    lane = getcurrent()
    if not isinstance(lane, _Lane):
        return serve([item])[0]
    lane.request = _Request(serve, key, item, patient)
    return lane.parent.switch()


def shared[Result](key: Hashable, make: Callable[[], Result]) -> Result:
    """Return the one object that the lanes hold under this key."""
    lane = getcurrent()
    assert isinstance(lane, _Lane)
    if key not in lane.shared:
        lane.shared[key] = make()
    return lane.shared[key]
