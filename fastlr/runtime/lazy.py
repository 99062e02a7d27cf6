"""An attribute that is computed on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """`cached_property` without the lock that Python 3.11 shares among all threads' fits."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, owner: Any, _: type) -> Value:
        value = owner.__dict__[self._compute.__name__] = self._compute(owner)
        return value
